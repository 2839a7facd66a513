#pragma once

#include <cstdint>

#include "base/env.hpp"
#include "config/config.hpp"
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

// The number of CPUs that the job needs on each node.
int64_t cpus_per_node(const config::Config& config);

// The partitions that the job would ask for, separated by commas; empty for the default partition.
std::string partition_of(const config::Config& config, const Env& env);

// Checks that the partition exists, allows the job's time limit, and has enough suitable nodes. `partition`
// may list several, and is empty for the default one.
Findings check_fit(const config::Config& config, const std::string& partition,
                   const std::vector<slurm::Partition>& partitions);

}  // namespace run::submit
