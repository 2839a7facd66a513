#pragma once

#include <string>

namespace run::slurm {

// Why a job is pending, in words for the user.
struct Explanation {
  std::string words;
  std::string remedy;             // empty if the user can only wait
  bool is_unschedulable = false;  // the job will never start unless something is changed
};

// Explains one of squeue's reasons, such as Priority or QOSMaxWallDurationPerJobLimit.
Explanation explain_reason(const std::string& reason);

}  // namespace run::slurm
