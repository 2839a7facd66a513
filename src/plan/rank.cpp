#include "plan/rank.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "plan/placeholders.hpp"

namespace run::plan {
namespace {

using config::Config;
using layout::Launcher;
using layout::Layout;

// What torchrun tells a rank, and what we add.
Env identity(const Layout& place, const Site& site) {
  const auto text = [](auto number) { return std::to_string(number); };
  const int nodes =
      place.hosts.empty() ? place.world_size / place.local_world_size : static_cast<int>(place.hosts.size());
  return {
      {"RANK", text(place.rank)},
      {"WORLD_SIZE", text(place.world_size)},
      {"LOCAL_RANK", text(place.local_rank)},
      {"LOCAL_WORLD_SIZE", text(place.local_world_size)},
      {"GROUP_RANK", text(place.node_rank)},
      {"GROUP_WORLD_SIZE", text(nodes)},
      {"ROLE_NAME", "default"},
      {"ROLE_RANK", text(place.rank)},
      {"ROLE_WORLD_SIZE", text(place.world_size)},
      {"MASTER_ADDR", place.master_addr},
      {"MASTER_PORT", text(place.master_port)},
      {"TORCHELASTIC_RUN_ID", fmt::format("{}-{}", site.run_dir.parent_path().filename().string(),
                                          site.run_dir.filename().string())},
      {"TORCHELASTIC_RESTART_COUNT", text(site.attempt)},
      {"TORCHELASTIC_MAX_RESTARTS", "0"},
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},  // rank 0 serves the store
      {"TORCHELASTIC_ERROR_FILE", site.local_dir / fmt::format("error-{}.json", place.rank)},
      {"RUN_DIR", site.run_dir},
      {"RUN_LOCAL_DIR", site.local_dir},
      {"RUN_CONFIG", site.config_file},
      {"RUN_ATTEMPT", text(site.attempt)},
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

Strings command(const Config& config, const Site& site, const Placeholders& placeholders) {
  constexpr const char* kKey = "run.command";
  if (config.uses_recipe()) return {site.trainer};
  if (config.value(kKey).is_string())
    return {"bash", "-eo", "pipefail", "-c", placeholders.fill_shell(config.text(kKey), kKey)};
  Strings argv = config.list(kKey);
  for (std::string& argument : argv) argument = placeholders.fill(argument, kKey);
  return argv;
}

}  // namespace

int ranks_per_task(const Config& config, const Layout& task) {
  // A lone task on each node stands for all of the node's ranks, or else the rest would silently not run.
  const bool one_per_node = !task.tasks_per_node.empty() && std::ranges::max(task.tasks_per_node) == 1;
  return one_per_node ? config.ranks_per_node() : 1;
}

std::string address_of(const Config& config, const Layout& task, int node, const Env& env) {
  if (task.launcher != Launcher::kSlurm) return task.master_addr;
  const std::string& host = task.hosts.at(static_cast<size_t>(node));
  if (const auto pattern = config.find<std::string>("launch.master_addr")) {
    return Placeholders(config, {{"first_host", host}}).fill(*pattern, "launch.master_addr");
  }
  return lookup(env, "MASTER_ADDR").value_or(host);
}

Rank plan_rank(const Config& config, const Layout& place, const Site& site, Env inherited) {
  const Placeholders placeholders(config, {{"run_dir", site.run_dir}, {"local_dir", site.local_dir}});
  Rank rank{command(config, site, placeholders), std::move(inherited)};
  const std::string thread_count = std::to_string(threads(config, place, site, rank.env));
  if (config.has("resources.cpus_per_rank")) rank.env.erase("OMP_NUM_THREADS");
  rank.env.insert({{"OMP_NUM_THREADS", thread_count},
                   {"PYTHONUNBUFFERED", "1"},
                   {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"}});
  rank.env.erase("RUN_KEY");

  const Env own = identity(place, site);
  for (const auto& [name, value] : own) rank.env[name] = value;
  for (const std::string& name : config.names_in("env")) {
    const std::string key = "env." + name;
    if (own.contains(name) || name == "RUN_KEY") {
      config.reject(key, key + " is not for a config to set",
                    name.starts_with("MASTER_") ? "set launch." + lower(name) + " instead" : "remove it");
    }
    rank.env[name] = placeholders.fill(config.text(key), key);
  }
  return rank;
}

void check_ranks(const Config& config) {
  const Layout place{.launcher = Launcher::kSlurm, .hosts = {"host"}};
  address_of(config, place, 0, {});
  plan_rank(config, place, {}, {});
}

Env without_outer_rank(Env env) {
  if (!env.contains("RANK") && !env.contains("TORCHELASTIC_RUN_ID") && !env.contains("SLURM_JOB_ID"))
    return env;
  for (const auto& [name, value] : identity({}, {})) env.erase(name);
  return env;
}

}  // namespace run::plan
