#include "cli/here.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "layout/layout.hpp"

namespace run::cli {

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
}

Env allocation_env(Env env) {
  constexpr auto kOfAStep = std::to_array<std::string_view>(
      {"SLURM_STEP", "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_PTY_", "SLURM_DISTRIBUTION", "SLURM_NTASKS",
       "SLURM_NPROCS", "PMI_", "PMIX_"});
  std::erase_if(env, [&](const auto& entry) {
    return std::ranges::any_of(kOfAStep,
                               [&](std::string_view prefix) { return entry.first.starts_with(prefix); });
  });
  env["SLURM_OVERLAP"] = "1";  // or the new step would wait for the shell's own to end
  return env;
}

}  // namespace run::cli
