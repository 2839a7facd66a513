#pragma once

#include <map>

#include "base/files.hpp"
#include "base/loop.hpp"

namespace run::coordinator {

// Counts with inotify how often this node's processes rewrite one checkpoint file or folder. The count
// distinguishes a program that saves while it trains from one that only saves what it has loaded, at its
// start or when it fails.
class RewriteWatch {
 public:
  // Where inotify is not available, it sees no writes.
  explicit RewriteWatch(const fs::path& checkpoint);

  // Keeps the kernel's queue of events from filling up.
  void read_on(Loop& loop);

  bool saw_any_save();
  // Whether the checkpoint was written exactly once, and in the first minutes of the attempt.
  bool saw_only_an_early_save();

 private:
  void read_events();

  std::string name_;
  Fd inotify_;
  int parent_ = -1;  // the watch on the folder that holds the checkpoint
  Loop::Handle watch_;
  std::map<std::string, int> writes_;  // by file name
  Clock::time_point began_at_ = Clock::now();
  Clock::time_point written_at_;
};

}  // namespace run::coordinator
