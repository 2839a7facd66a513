#include "submit/here.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "layout/hostlist.hpp"
#include "layout/layout.hpp"
#include "submit/fit.hpp"

namespace run::submit {

void check_allocation(const config::Config& config, const Env& env) {
  const auto job = layout::job_id(env);
  if (!job)
    throw UsageError("--here needs an allocation, and SLURM_JOB_ID is not set",
                     "get one with salloc, or leave --here out");
  const auto have = parse_count(lookup(env, "SLURM_JOB_NUM_NODES").value_or(""));
  const int64_t need = config.integer("resources.nodes");
  if (have && *have < need) {
    config.reject(
        "resources.nodes",
        fmt::format("resources.nodes is {}, but job {} has {}", need, *job, count_of(*have, "node")),
        fmt::format("add resources.nodes={}, or get a larger allocation", *have));
  }
  const auto listed = lookup(env, "SLURM_JOB_CPUS_PER_NODE");
  const int64_t tasks = config.tasks_per_node();
  const int64_t cpus = cpus_per_node(config);
  if (listed && std::ranges::count_if(layout::expand_counts(*listed),
                                      [&](int count) { return count >= cpus; }) < need) {
    throw UsageError(fmt::format("the run needs {} on each of {}, but job {} has {}", count_of(cpus, "CPU"),
                                 count_of(need, "node"), *job, *listed),
                     fmt::format("give salloc --ntasks-per-node={} --cpus-per-task={}", tasks, cpus / tasks));
  }
}

Env allocation_env(Env env) {
  constexpr auto kJobStepPrefixes = std::to_array<std::string_view>(
      {"SLURM_STEP", "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_PTY_", "SLURM_DISTRIBUTION", "SLURM_NTASKS",
       "SLURM_NPROCS", "SLURM_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "PMI_", "PMIX_"});
  std::erase_if(env, [&](const auto& entry) {
    return std::ranges::any_of(kJobStepPrefixes,
                               [&](std::string_view prefix) { return entry.first.starts_with(prefix); });
  });
  env["SLURM_OVERLAP"] = "1";  // otherwise the new job step would wait for the shell's job step to end
  return env;
}

}  // namespace run::submit
