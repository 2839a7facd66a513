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

// Those that the job would ask for; empty for the default one.
std::string partition_of(const config::Config& config, const Env& env);

// Whether the config's partition exists, and has the time and the nodes for it. `partition` may list several,
// and is empty for the default one.
Findings check_fit(const config::Config& config, const std::string& partition,
                   const std::vector<slurm::Partition>& partitions);

}  // namespace run::submit
