#pragma once

#include "checkpoint/pattern.hpp"
#include "store/history.hpp"

// What the commands say about a run's checkpoints.
namespace run::view {

// The run's recovery.checkpoint_glob, if it has one.
std::optional<checkpoint::Pattern> pattern_of(const store::RunFolder& folder);

struct NewestCheckpoint {
  std::optional<std::string> path;  // relative to the run folder
  std::optional<int64_t> step;      // unknown for a file that matches checkpoint_glob
  std::optional<double> file_time;  // known only for such a file
  std::string error;                // why the checkpoints cannot be read, if they cannot
};
NewestCheckpoint newest_checkpoint(const store::RunFolder& folder, const store::History& history);

// Returns the step since which the loss has been NaN or infinite, if it still is.
std::optional<int64_t> diverged_step(const store::History& history);

// Describes the checkpoints that were last passed over, and each start from the beginning, oldest first.
Strings describe_fall_backs(const store::History& history);

// The JSON fields `passed_over`, `started_over` and `diverged_step`, which `status` and `why` share.
Json fall_backs_json(const store::History& history);

}  // namespace run::view
