#pragma once

#include <string>

namespace run::slurm {

// Why a job waits, for people.
struct Explanation {
  std::string words;
  std::string remedy;             // empty if waiting is all there is to do
  bool is_unschedulable = false;  // it will not start as it is
};

// For one of squeue's reasons, such as Priority or QOSMaxWallDurationPerJobLimit.
Explanation explain_reason(const std::string& reason);

}  // namespace run::slurm
