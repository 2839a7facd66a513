#pragma once

#include "base/units.hpp"
#include "checkpoint/staging.hpp"

namespace run::checkpoint {

// A save that every rank has finished, and what the ranks said about it.
struct Save {
  SaveId id;
  int64_t steps_made = 0;       // training steps in this attempt before the save began
  bool deferred = false;        // a rank went on training before the commit
  bool may_be_writing = false;  // a rank has another thread or a new process, and did not call commit_after
  std::string open_file;  // a file of the save that was open when such a thread or process had just begun
  bool loss_was_finite = false;   // when the save began
  Duration writing{};             // the time of the slowest rank
  std::optional<Duration> pause;  // for how long training was held up, unless it waits for the commit
};

struct SaveTime {
  Duration total{};  // from the start of the save to the end of its commit
  Duration pause{};  // the part of it in which there was no training
};

}  // namespace run::checkpoint
