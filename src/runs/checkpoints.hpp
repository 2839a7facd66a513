#pragma once

#include "checkpoint/pattern.hpp"
#include "store/history.hpp"

// A run's checkpoints as seen from outside, whether `run` has committed them or the program writes its own.
namespace run::runs {

// The run's recovery.checkpoint_glob, if it has one.
std::optional<checkpoint::Pattern> pattern_of(const store::RunFolder& folder);

struct NewestCheckpoint {
  std::optional<std::string> path;  // relative to the run folder
  std::optional<int64_t> step;      // unknown for a file that matches checkpoint_glob
  std::optional<double> file_time;  // known only for such a file
  std::string error;                // why the checkpoints cannot be read, if they cannot
};
NewestCheckpoint newest_checkpoint(const store::RunFolder& folder, const store::History& history);

}  // namespace run::runs
