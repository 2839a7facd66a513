#include "plan/rank.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/load.hpp"
#include "plan/setup.hpp"
#include "plan/slot.hpp"

namespace run::plan {
namespace {

using config::Config;
using layout::Launcher;
using layout::Layout;

int nodes_of(const Layout& place) {
  return place.hosts.empty() ? place.world_size / place.local_world_size
                             : static_cast<int>(place.hosts.size());
}

bool may_have_shrunk(const Config& config, const Layout& place) {
  return config.has("resources.min_nodes") && place.launcher == Launcher::kSlurm;
}

// The variables that torchrun sets for a rank, and run's own RUN_* variables.
Env rank_variables(const Layout& place, const Site& node, int max_restarts) {
  const auto text = [](auto number) { return std::to_string(number); };
  return {
      {"RANK", text(place.rank)},
      {"WORLD_SIZE", text(place.world_size)},
      {"LOCAL_RANK", text(place.local_rank)},
      {"LOCAL_WORLD_SIZE", text(place.local_world_size)},
      {"GROUP_RANK", text(place.node_rank)},
      {"NODE_RANK", text(place.node_rank)},
      {"GROUP_WORLD_SIZE", text(nodes_of(place))},
      {"ROLE_NAME", "default"},
      {"ROLE_RANK", text(place.rank)},
      {"ROLE_WORLD_SIZE", text(place.world_size)},
      {"MASTER_ADDR", place.master_addr},
      {"MASTER_PORT", text(place.master_port)},
      {"TORCHELASTIC_RUN_ID", fmt::format("{}-{}", node.run_dir.parent_path().filename().string(),
                                          node.run_dir.filename().string())},
      {"TORCHELASTIC_RESTART_COUNT", text(node.attempt)},
      {"TORCHELASTIC_MAX_RESTARTS", text(max_restarts)},
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},  // rank 0 serves the store
      {"TORCHELASTIC_ERROR_FILE", node.local_dir / fmt::format("error-{}.json", place.rank)},
      {"RUN_DIR", node.run_dir},
      {"RUN_LOCAL_DIR", node.local_dir},
      {"RUN_CONFIG", node.config_file},
      {"RUN_ATTEMPT", text(node.attempt)},
      {"RUN_SOCKET", node.socket},
  };
}

// JAX and some other programs take their rank only from Slurm's variables. Where one task starts several
// ranks, each gets the values that it would have as a task of its own.
void describe_rank_as_task(const Layout& place, Env& env) {
  const bool shares_task =
      !place.tasks_per_node.empty() && place.local_world_size > std::ranges::max(place.tasks_per_node);
  if (place.launcher != Launcher::kSlurm || !shares_task) return;
  env["SLURM_PROCID"] = std::to_string(place.rank);
  env["SLURM_LOCALID"] = std::to_string(place.local_rank);
  env["SLURM_NTASKS"] = env["SLURM_NPROCS"] = std::to_string(place.world_size);
  env["SLURM_NTASKS_PER_NODE"] = std::to_string(place.local_world_size);
}

int threads(const Config& config, const Layout& place, const Site& node, const Env& env) {
  // In a job step, the worker may be allowed on all CPUs of the node or only on those of its task. So the
  // node's total comes from Slurm.
  const auto on_node = place.launcher == Launcher::kSlurm
                           ? parse_count(lookup(env, "SLURM_CPUS_ON_NODE").value_or(""))
                           : std::nullopt;
  const int64_t ranks = int64_t{place.local_world_size} * Slot::from(env).count;
  const int64_t share = std::min<int64_t>(on_node.value_or(node.cpus) / ranks, node.cpus);
  return static_cast<int>(
      std::max<int64_t>(1, std::min(share, config.find<int64_t>("resources.cpus_per_rank").value_or(share))));
}

Placeholders::Extra extra_placeholders(const Config& config, const Layout& place, const Site& node) {
  const int nodes = may_have_shrunk(config, place) ? nodes_of(place) : config.count("resources.nodes");
  return {{"resources.nodes", std::to_string(nodes)},
          {"run_dir", node.run_dir},
          {"run_id", node.run_id},
          {"local_dir", node.local_dir},
          {"launch.master_addr", place.master_addr},
          {"launch.master_port", std::to_string(place.master_port)},
          {"launch.node_rank", std::to_string(place.node_rank)}};
}

Strings filled_list(const Config& config, const char* key, const Placeholders& placeholders) {
  Strings words = config.list(key);
  for (std::string& word : words) word = placeholders.fill(word, key);
  return words;
}

Strings resume_args(const Config& config, const Layout& place, const Site& node) {
  if (node.checkpoint.empty()) return {};
  Placeholders::Extra names = extra_placeholders(config, place, node);
  names["checkpoint"] = node.checkpoint;
  return filled_list(config, "recovery.resume_args", {config, names});
}

// If the shell text starts with `word`, quoted in any way, returns the position after it.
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

// The rank's set-up and command, without launch.wrapper.
Strings command(const Config& config, const Site& node, const Placeholders& placeholders,
                const Strings& more) {
  constexpr const char* kKey = "run.command";
  const std::string setup = task_setup(config, kRankSetup, placeholders);
  if (config.has(kKey) && config.value(kKey).is_string()) {
    std::string text = placeholders.fill_shell(config.text(kKey), kKey);
    for (const auto& [name, copy] : node.kept) {
      if (const auto end = end_of_first_word(text, name)) text.replace(0, *end, shell_quote(copy.string()));
    }
    for (const std::string& word : more) text = fmt::format("{} {}", trim(text), shell_quote(word));
    return setup.empty() ? Strings{"bash", "-eo", "pipefail", "-c", text}
                         : Strings{"bash", "-c", setup + "set -e\n" + text};
  }
  Strings argv = config.uses_recipe() ? Strings{node.trainer} : filled_list(config, kKey, placeholders);
  if (const auto kept = node.kept.find(argv.front()); kept != node.kept.end()) argv.front() = kept->second;
  argv.insert(argv.end(), more.begin(), more.end());
  if (setup.empty()) return argv;
  // The arguments are written into the script, because a sourced script would take "$@" as its own arguments.
  std::ranges::transform(argv, argv.begin(), shell_quote);
  return {"bash", "-c", setup + "exec " + join(argv, " ")};
}

// Builds PYTHONPATH with the snapshot first. Entries inside the source folder are redirected to the snapshot.
std::string python_path(const Site& node, const Env& env) {
  Strings entries = node.python_path;
  for (const std::string& entry : split(lookup(env, "PYTHONPATH").value_or(""), ':')) {
    const bool live =
        (entry + "/").starts_with(node.source.string() + "/") && !entry.starts_with(node.run_dir.string());
    if (!entry.empty())
      entries.push_back(live ? node.code.string() + entry.substr(node.source.string().size()) : entry);
  }
  return join(entries, ":");
}

// Puts the files of share/python on PYTHONPATH, and sets the variables that run_frameworks reads.
void add_python_client(const Config& config, const Site& node, const WarmStart& warm_start, Env& env) {
  const auto paths = lookup(env, "PYTHONPATH");
  env["PYTHONPATH"] = (paths ? *paths + ":" : "") + node.client_dir.string();
  if (const auto limit = config.limit("recovery.hang_timeout"))
    env["RUN_HANG_SECONDS"] = std::to_string(std::chrono::ceil<std::chrono::seconds>(*limit).count());
  for (const char* name : {"RUN_FRAMEWORK", "RUN_PYTHON_SCRIPT", "RUN_PYTHON_MODULE", "RUN_WARM_SOCKET"})
    env.erase(name);
  if (config.text("run.framework") != "none") env["RUN_FRAMEWORK"] = config.text("run.framework");
  env.insert(warm_start.variables.begin(), warm_start.variables.end());
  if (!env.contains("RUN_FRAMEWORK") && warm_start.variables.empty() && !config.flag("run.monitor")) return;
  env["PYTHONPATH"] = (node.client_dir / "run_frameworks/startup").string() + ":" + env["PYTHONPATH"];
}

Env environment(const Config& config, const Layout& place, const Site& node, const WarmStart& warm_start,
                int cpus, Env env) {
  const std::string thread_count = std::to_string(cpus);
  if (config.has("resources.cpus_per_rank")) env.erase("OMP_NUM_THREADS");
  // RUN_ID is a common name, so a value that the user has exported stays.
  env.insert({{"RUN_ID", node.run_id},
              {"OMP_NUM_THREADS", thread_count},
              {"PYTHONUNBUFFERED", "1"},
              {"PYTHONFAULTHANDLER", "1"},  // for the stacks of a rank that hangs or crashes
              {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"}});
  for (const char* name :
       {"RUN_KEY", "RUN_DEVICE", "RUN_CHECKPOINT", "RUN_MONITOR_SOCKET", "RUN_FULL_WORLD_SIZE",
        "RUN_GLOBAL_BATCH_SIZE", Slot::kVariable, kSharedJobVariable})
    env.erase(name);
  if (may_have_shrunk(config, place)) {
    env["RUN_FULL_WORLD_SIZE"] = std::to_string(config.world_size());
    if (const auto size = config.find<int64_t>("train.batch_size"))
      env["RUN_GLOBAL_BATCH_SIZE"] = std::to_string(*size);
  }
  if (config.flag("run.monitor")) env["RUN_MONITOR_SOCKET"] = monitor_socket(node.socket);
  if (!node.checkpoint.empty()) env["RUN_CHECKPOINT"] = node.checkpoint;
  if (!node.gloo_interface.empty()) env.emplace("GLOO_SOCKET_IFNAME", node.gloo_interface);
  if (const auto name = config.find<std::string>("launch.interface")) {
    env["GLOO_SOCKET_IFNAME"] = *name;
    env["NCCL_SOCKET_IFNAME"] = "=" + *name;  // without the =, NCCL matches a prefix
  }

  const Env own =
      rank_variables(place, node, config.resumable() == false ? 0 : config.count("recovery.max_restarts"));
  for (const auto& [name, value] : own) env[name] = value;
  describe_rank_as_task(place, env);
  const Placeholders placeholders = placeholders_for(config, place, node);
  for (const std::string& name : config.names_in("env")) {
    const std::string key = "env." + name;
    if (own.contains(name) || name == "RUN_KEY") {
      config.reject(key, key + " cannot be set in a config",
                    name.starts_with("MASTER_") ? "set launch." + lower(name) + " instead" : "remove it");
    }
    env[name] = placeholders.fill(config.text(key), key);
  }
  if (!node.code.empty()) env["PYTHONPATH"] = python_path(node, env);
  if (!node.client_dir.empty()) add_python_client(config, node, warm_start, env);
  if (!node.python_run_dir.empty() && env.contains("PYTHONPATH"))
    env["PYTHONPATH"] = replace_all(env["PYTHONPATH"], node.run_dir.native(), node.python_run_dir.native());
  return env;
}

}  // namespace

int ranks_per_task(const Config& config, const Layout& task) {
  // If there is one task per node, it starts all of the node's ranks. Otherwise the other ranks would
  // silently not run.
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

Placeholders placeholders_for(const Config& config, const Layout& place, const Site& node) {
  return {config, extra_placeholders(config, place, node)};
}

Rank plan_rank(const Config& config, const Layout& place, const Site& node, Env inherited) {
  const Placeholders placeholders = placeholders_for(config, place, node);
  const WarmStart warm_start = plan_warm_start(config, placeholders);
  const int cpus = threads(config, place, node, inherited);
  Rank rank{filled_list(config, "launch.wrapper", placeholders),
            environment(config, place, node, warm_start, cpus, std::move(inherited)),
            resume_args(config, place, node), warm_start};
  std::tie(rank.wrapper, rank.cpus) = std::tie(rank.argv, cpus);
  std::ranges::move(command(config, node, placeholders, rank.resume_args), std::back_inserter(rank.argv));
  return rank;
}

Strings future_command(const Config& config, const std::filesystem::path& run_dir) {
  const Site node{.run_dir = run_dir, .local_dir = "LOCAL_DIR", .trainer = "run-train", .run_id = "RUN_ID"};
  const Placeholders placeholders = placeholders_for(config, {.master_addr = "MASTER_ADDR"}, node);
  Strings words = filled_list(config, "launch.wrapper", placeholders);
  std::ranges::move(command(config::with_values(config, {{kRankSetup, nullptr}}), node, placeholders, {}),
                    std::back_inserter(words));
  return words;
}

Rank plan_node_setup(const Config& config, const Layout& place, const Site& node, Env inherited) {
  const int cpus = threads(config, place, node, inherited);
  return {{"bash", "-c", task_setup(config, kNodeSetup, placeholders_for(config, place, node))},
          environment(config, place, node, {}, cpus, std::move(inherited))};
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
  const Site node{.run_dir = std::filesystem::path(config.text("run.root")) / config.text("run.name"),
                  .checkpoint = "file"};
  checkpoint_glob(config, node.run_id);
  notify_command(config, node.run_dir, node.run_id);
  const Layout place{.launcher = Launcher::kSlurm, .hosts = {"host"}};
  address_of(config, place, 0, {});
  plan_rank(config, place, node, {});
  plan_node_setup(config, place, node, {});
}

Env without_outer_rank(Env env, bool new_job) {
  for (const char* name : {Slot::kVariable, kSharedJobVariable}) env.erase(name);
  if (!env.contains("RANK") && !env.contains("TORCHELASTIC_RUN_ID") &&
      !(new_job && env.contains("SLURM_JOB_ID")))
    return env;
  if (env.contains("RUN_ATTEMPT")) env.erase("RUN_ID");
  env.erase("RUN_MONITOR_SOCKET");
  for (const auto& [name, value] : rank_variables({}, {}, 0)) env.erase(name);
  return env;
}

}  // namespace run::plan
