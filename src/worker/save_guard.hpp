#pragma once

#include <set>

#include "base/loop.hpp"
#include "base/process_tree.hpp"
#include "base/text.hpp"

namespace run::worker {

// Holds back a signal that would kill a program in the middle of a save.
class SaveGuard {
 public:
  // `find_saves` names what the ranks are writing at this moment.
  SaveGuard(Loop& loop, std::function<Strings()> find_saves)
      : loop_(loop), find_saves_(std::move(find_saves)) {}

  // A save may consist of several files, so it counts as under way for a moment after each is closed.
  bool is_saving();

  // Calls `send` once no save is under way, or at the deadline. The `targets` are paused between the last
  // check and that call, so that they cannot begin another save. A later call replaces this one.
  void after_save(Clock::time_point deadline, const std::vector<ProcessInfo>& targets,
                  const Loop::Callback& send);
  void cancel();

 private:
  void once_paused(Clock::time_point deadline, const Loop::Callback& then);

  Loop& loop_;
  std::function<Strings()> find_saves_;
  Loop::Handle timer_;
  std::vector<ProcessInfo> paused_;
  Strings open_;
  std::set<std::string> closed_;
  std::optional<Clock::time_point> seen_at_;
  bool saves_without_pause_ = false;
};

}  // namespace run::worker
