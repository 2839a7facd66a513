#pragma once

#include <map>

#include "base/process_tree.hpp"

namespace run::worker {

// Finds processes that a signal has stopped, from /proc alone, so it does not disturb them.
class FrozenRanks {
 public:
  // Counts the processes that were stopped at the last look too, and have not run since. One that a debugger
  // holds has another state, and does not count.
  void look_at(const std::vector<pid_t>& processes) {
    std::map<pid_t, std::string> before = std::exchange(stopped_, {});
    count_ = 0;
    for (const pid_t pid : processes) {
      if (process_info(pid).value_or(ProcessInfo{}).state != 'T') continue;
      stopped_[pid] = process_file(pid, "schedstat");
      if (before.contains(pid) && before[pid] == stopped_[pid]) ++count_;
    }
  }

  int count() const { return count_; }

 private:
  std::map<pid_t, std::string> stopped_;  // with the CPU time that each has used
  int count_ = 0;
};

}  // namespace run::worker
