#pragma once

#include <cstdint>

#include "base/env.hpp"
#include "config/config.hpp"
#include "slurm/accounting.hpp"
#include "slurm/cluster.hpp"

namespace run::submit {

enum class Severity : uint8_t { kOk, kWarning, kProblem };

// The result of one of doctor's checks.
struct Finding {
  std::string check;
  Severity severity = Severity::kOk;
  std::string detail;
  std::string remedy;
};
using Findings = std::vector<Finding>;

// The remedy for a job that asks for more time than `most`.
std::string lower_time_to(Duration most);

// The number of CPUs that the job needs on each node.
int64_t cpus_per_node(const config::Config& config);

// Whether the job asks for GPUs, and leaves the number of CPUs to Slurm, which gives a task one by default.
bool leaves_cpus_to_slurm(const config::Config& config);

// The value of an sbatch option such as "account", from the config or else the environment; empty if unset.
std::string requested(const std::string& option, const config::Config& config, const Env& env);

// The partitions that the job would ask for, separated by commas; empty for the default partition.
std::string partition_of(const config::Config& config, const Env& env);

// Checks that the partition exists, allows the job's time limit, and has enough suitable nodes. `partition`
// may list several, and is empty for the default one.
Findings check_fit(const config::Config& config, const std::string& partition,
                   const std::vector<slurm::Partition>& partitions);

// Checks the job's account and QOS, and their limits. These are only warnings, since a partition's own QOS or
// the site's submit filter may override them.
Findings check_limits(const config::Config& config, const std::string& partition,
                      const slurm::Accounting& accounting, const Env& env);

}  // namespace run::submit
