#include "plan/rank.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/load.hpp"
#include "plan/placeholders.hpp"
#include "plan/setup.hpp"

namespace run::plan {
namespace {

using config::Config;
using layout::Launcher;
using layout::Layout;

// What torchrun tells a rank, and what we add.
Env identity(const Layout& place, const Site& site, int max_restarts) {
  const auto text = [](auto number) { return std::to_string(number); };
  const int nodes =
      place.hosts.empty() ? place.world_size / place.local_world_size : static_cast<int>(place.hosts.size());
  return {
      {"RANK", text(place.rank)},
      {"WORLD_SIZE", text(place.world_size)},
      {"LOCAL_RANK", text(place.local_rank)},
      {"LOCAL_WORLD_SIZE", text(place.local_world_size)},
      {"GROUP_RANK", text(place.node_rank)},
      {"NODE_RANK", text(place.node_rank)},
      {"GROUP_WORLD_SIZE", text(nodes)},
      {"ROLE_NAME", "default"},
      {"ROLE_RANK", text(place.rank)},
      {"ROLE_WORLD_SIZE", text(place.world_size)},
      {"MASTER_ADDR", place.master_addr},
      {"MASTER_PORT", text(place.master_port)},
      {"TORCHELASTIC_RUN_ID", fmt::format("{}-{}", site.run_dir.parent_path().filename().string(),
                                          site.run_dir.filename().string())},
      {"TORCHELASTIC_RESTART_COUNT", text(site.attempt)},
      {"TORCHELASTIC_MAX_RESTARTS", text(max_restarts)},
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},  // rank 0 serves the store
      {"TORCHELASTIC_ERROR_FILE", site.local_dir / fmt::format("error-{}.json", place.rank)},
      {"RUN_DIR", site.run_dir},
      {"RUN_LOCAL_DIR", site.local_dir},
      {"RUN_CONFIG", site.config_file},
      {"RUN_ATTEMPT", text(site.attempt)},
      {"RUN_SOCKET", site.socket},
  };
}

int64_t threads(const Config& config, const Layout& place, const Site& site, const Env& env) {
  // In a step, the worker's own CPUs may be the node's or its task's; Slurm says what the node gave.
  const auto on_node = place.launcher == Launcher::kSlurm
                           ? parse_count(lookup(env, "SLURM_CPUS_ON_NODE").value_or(""))
                           : std::nullopt;
  const int64_t share = std::min<int64_t>(on_node.value_or(site.cpus) / place.local_world_size, site.cpus);
  return std::max<int64_t>(1,
                           std::min(share, config.find<int64_t>("resources.cpus_per_rank").value_or(share)));
}

Placeholders::Extra names_for(const Layout& place, const Site& site) {
  return {{"run_dir", site.run_dir},
          {"run_id", site.run_id},
          {"local_dir", site.local_dir},
          {"launch.master_addr", place.master_addr},
          {"launch.master_port", std::to_string(place.master_port)},
          {"launch.node_rank", std::to_string(place.node_rank)}};
}

Strings filled_list(const Config& config, const char* key, const Placeholders& placeholders) {
  Strings words = config.list(key);
  for (std::string& word : words) word = placeholders.fill(word, key);
  return words;
}

Strings resume_args(const Config& config, const Layout& place, const Site& site) {
  if (site.checkpoint.empty()) return {};
  Placeholders::Extra names = names_for(place, site);
  names["checkpoint"] = site.checkpoint;
  return filled_list(config, "recovery.resume_args", {config, names});
}

// If shell text starts with the word, however it is quoted.
std::optional<size_t> end_of_first_word(const std::string& text, const std::string& word) {
  constexpr std::string_view kQuoting = "\"'\\";
  size_t at = text.find_first_not_of(" \t\n");
  for (const char letter : word) {
    while (at < text.size() && text[at] != letter && kQuoting.find(text[at]) != std::string_view::npos) ++at;
    if (at >= text.size() || text[at] != letter) return std::nullopt;
    ++at;
  }
  return std::min(text.size(), text.find_first_not_of("\"'", at));
}

// The rank's set-up and command, less the wrapper.
Strings command(const Config& config, const Site& site, const Placeholders& placeholders,
                const Strings& more) {
  constexpr const char* kKey = "run.command";
  const std::string setup = task_setup(config, kRankSetup, placeholders);
  if (config.has(kKey) && config.value(kKey).is_string()) {
    std::string text = placeholders.fill_shell(config.text(kKey), kKey);
    for (const auto& [name, copy] : site.kept) {
      if (const auto end = end_of_first_word(text, name)) text.replace(0, *end, shell_quote(copy.string()));
    }
    for (const std::string& word : more) text = fmt::format("{} {}", trim(text), shell_quote(word));
    return setup.empty() ? Strings{"bash", "-eo", "pipefail", "-c", text}
                         : Strings{"bash", "-c", setup + "set -e\n" + text};
  }
  Strings argv = config.uses_recipe() ? Strings{site.trainer} : filled_list(config, kKey, placeholders);
  if (const auto kept = site.kept.find(argv.front()); kept != site.kept.end()) argv.front() = kept->second;
  argv.insert(argv.end(), more.begin(), more.end());
  if (setup.empty()) return argv;
  // Written out, since a sourced script would see "$@" as its own arguments.
  std::ranges::transform(argv, argv.begin(), shell_quote);
  return {"bash", "-c", setup + "exec " + join(argv, " ")};
}

// The snapshot first, and in place of the live code.
std::string python_path(const Site& site, const Env& env) {
  Strings entries = site.python_path;
  for (const std::string& entry : split(lookup(env, "PYTHONPATH").value_or(""), ':')) {
    const bool live =
        (entry + "/").starts_with(site.source.string() + "/") && !entry.starts_with(site.run_dir.string());
    if (!entry.empty())
      entries.push_back(live ? site.code.string() + entry.substr(site.source.string().size()) : entry);
  }
  return join(entries, ":");
}

// What share/python/run_frameworks reads.
void add_framework(const Config& config, const Site& site, Env& env) {
  if (const auto limit = config.limit("recovery.hang_timeout"))
    env["RUN_HANG_SECONDS"] = std::to_string(std::chrono::ceil<std::chrono::seconds>(*limit).count());
  env.erase("RUN_FRAMEWORK");
  if (config.text("run.framework") == "none") return;
  env["RUN_FRAMEWORK"] = config.text("run.framework");
  env["PYTHONPATH"] = (site.client_dir / "run_frameworks/startup").string() + ":" + env["PYTHONPATH"];
}

Env environment(const Config& config, const Layout& place, const Site& site, Env env) {
  const std::string thread_count = std::to_string(threads(config, place, site, env));
  if (config.has("resources.cpus_per_rank")) env.erase("OMP_NUM_THREADS");
  // RUN_ID is a common name, so a value that the user has exported stays.
  env.insert({{"RUN_ID", site.run_id},
              {"OMP_NUM_THREADS", thread_count},
              {"PYTHONUNBUFFERED", "1"},
              {"PYTHONFAULTHANDLER", "1"},  // for the stacks of a rank that hangs or crashes

              {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"}});
  for (const char* name : {"RUN_KEY", "RUN_DEVICE", "RUN_CHECKPOINT"}) env.erase(name);
  if (!site.checkpoint.empty()) env["RUN_CHECKPOINT"] = site.checkpoint;
  if (!site.gloo_interface.empty()) env.emplace("GLOO_SOCKET_IFNAME", site.gloo_interface);
  if (const auto name = config.find<std::string>("launch.interface")) {
    env["GLOO_SOCKET_IFNAME"] = *name;
    env["NCCL_SOCKET_IFNAME"] = "=" + *name;  // else it is a prefix
  }

  const Env own =
      identity(place, site, config.resumable() == false ? 0 : config.count("recovery.max_restarts"));
  for (const auto& [name, value] : own) env[name] = value;
  const Placeholders placeholders = placeholders_for(config, place, site);
  for (const std::string& name : config.names_in("env")) {
    const std::string key = "env." + name;
    if (own.contains(name) || name == "RUN_KEY") {
      config.reject(key, key + " is not for a config to set",
                    name.starts_with("MASTER_") ? "set launch." + lower(name) + " instead" : "remove it");
    }
    env[name] = placeholders.fill(config.text(key), key);
  }
  if (!site.code.empty()) env["PYTHONPATH"] = python_path(site, env);
  const auto paths = lookup(env, "PYTHONPATH");
  if (!site.client_dir.empty()) env["PYTHONPATH"] = (paths ? *paths + ":" : "") + site.client_dir.string();
  if (!site.client_dir.empty()) add_framework(config, site, env);
  if (!site.python_run_dir.empty() && env.contains("PYTHONPATH"))
    env["PYTHONPATH"] = replace_all(env["PYTHONPATH"], site.run_dir.native(), site.python_run_dir.native());
  return env;
}

}  // namespace

int ranks_per_task(const Config& config, const Layout& task) {
  // A lone task on each node stands for all of the node's ranks, or else the rest would silently not run.
  const bool one_per_node = !task.tasks_per_node.empty() && std::ranges::max(task.tasks_per_node) == 1;
  return one_per_node ? config.ranks_per_node() : 1;
}

std::string address_of(const Config& config, const Layout& task, int node, const Env& env) {
  if (task.launcher == Launcher::kMpi && config.has("launch.master_addr"))
    return layout::without_brackets(config.text("launch.master_addr"));
  if (task.launcher != Launcher::kSlurm) return task.master_addr;
  const std::string& host = task.hosts.at(static_cast<size_t>(node));
  if (const auto pattern = config.find<std::string>("launch.master_addr")) {
    return layout::without_brackets(
        Placeholders(config, {{"first_host", host}}).fill(*pattern, "launch.master_addr"));
  }
  return lookup(env, "MASTER_ADDR") ? task.master_addr : host;
}

Placeholders placeholders_for(const Config& config, const Layout& place, const Site& site) {
  return {config, names_for(place, site)};
}

Rank plan_rank(const Config& config, const Layout& place, const Site& site, Env inherited) {
  const Placeholders placeholders = placeholders_for(config, place, site);
  Rank rank{filled_list(config, "launch.wrapper", placeholders),
            environment(config, place, site, std::move(inherited))};
  std::ranges::move(command(config, site, placeholders, resume_args(config, place, site)),
                    std::back_inserter(rank.argv));
  return rank;
}

Strings future_command(const Config& config, const std::filesystem::path& run_dir) {
  const Site site{.run_dir = run_dir, .local_dir = "LOCAL_DIR", .trainer = "run-train", .run_id = "RUN_ID"};
  const Placeholders placeholders = placeholders_for(config, {.master_addr = "MASTER_ADDR"}, site);
  Strings words = filled_list(config, "launch.wrapper", placeholders);
  std::ranges::move(command(config::with_values(config, {{kRankSetup, nullptr}}), site, placeholders, {}),
                    std::back_inserter(words));
  return words;
}

Rank plan_node_setup(const Config& config, const Layout& place, const Site& site, Env inherited) {
  return {{"bash", "-c", task_setup(config, kNodeSetup, placeholders_for(config, place, site))},
          environment(config, place, site, std::move(inherited))};
}

std::optional<std::string> checkpoint_glob(const Config& config, const std::string& run_id) {
  constexpr const char* kKey = "recovery.checkpoint_glob";
  if (!config.has(kKey)) return std::nullopt;
  return Placeholders(config, {{"run_dir", ""}, {"run_id", run_id}}).fill(config.text(kKey), kKey).substr(1);
}

Strings notify_command(const Config& config, const std::filesystem::path& run_dir,
                       const std::string& run_id) {
  constexpr const char* kKey = "notify.command";
  const Placeholders placeholders(config, {{"run_dir", run_dir}, {"run_id", run_id}});
  if (!config.has(kKey) || !config.value(kKey).is_string()) return filled_list(config, kKey, placeholders);
  return {"bash", "-eo", "pipefail", "-c", placeholders.fill_shell(config.text(kKey), kKey)};
}

void check_ranks(const Config& config) {
  const Site site{.run_dir = std::filesystem::path(config.text("run.root")) / config.text("run.name"),
                  .checkpoint = "file"};
  checkpoint_glob(config, site.run_id);
  notify_command(config, site.run_dir, site.run_id);
  const Layout place{.launcher = Launcher::kSlurm, .hosts = {"host"}};
  address_of(config, place, 0, {});
  plan_rank(config, place, site, {});
  plan_node_setup(config, place, site, {});
}

Env without_outer_rank(Env env, bool new_job) {
  if (!env.contains("RANK") && !env.contains("TORCHELASTIC_RUN_ID") &&
      !(new_job && env.contains("SLURM_JOB_ID")))
    return env;
  if (env.contains("RUN_ATTEMPT")) env.erase("RUN_ID");
  for (const auto& [name, value] : identity({}, {}, 0)) env.erase(name);
  return env;
}

}  // namespace run::plan
