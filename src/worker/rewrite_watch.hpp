#pragma once

#include <map>

#include "base/files.hpp"
#include "base/loop.hpp"

namespace run::worker {

// Counts how often this node's processes rewrite one checkpoint file or folder, through inotify. It tells a
// program that saves as it trains from one that saves only in the handler of the error that ends it.
class RewriteWatch {
 public:
  // Where inotify is not available, it sees no writes.
  RewriteWatch(Loop& loop, const fs::path& checkpoint);

  // Whether the checkpoint was written exactly once, and only a moment ago.
  bool saw_only_a_last_save();

 private:
  void read_events();

  std::string name_;
  Fd inotify_;
  int parent_ = -1;  // the watch on the folder that holds the checkpoint
  Loop::Handle watch_;
  std::map<std::string, int> writes_;  // by file name
  Clock::time_point written_at_;
};

}  // namespace run::worker
