#pragma once

#include "checkpoint/pattern.hpp"
#include "store/history.hpp"

// What the commands say about a run's checkpoints.
namespace run::view {

// The run's recovery.checkpoint_glob, if it has one.
std::optional<checkpoint::Pattern> pattern_of(const store::RunFolder& folder);

struct NewestCheckpoint {
  std::optional<std::string> path;  // relative to the run folder
  std::optional<int64_t> step;      // unknown for a match of the pattern
  std::optional<double> file_time;  // known only for such a match
  std::string error;                // why the checkpoints cannot be read, if they cannot
};
NewestCheckpoint newest_checkpoint(const store::RunFolder& folder, const store::History& history);

// The step since which the loss has not been finite, as far as the run has come.
std::optional<int64_t> diverged_step(const store::History& history);

// Sentences on the checkpoints that were last passed over, and on each start from the beginning; oldest
// first.
Strings describe_fall_backs(const store::History& history);

// The JSON fields `passed_over`, `started_over` and `diverged_step`, which `status` and `why` share.
Json fall_backs_json(const store::History& history);

}  // namespace run::view
