#pragma once

#include <functional>

#include "runs/wait_for_end.hpp"
#include "store/find.hpp"
#include "view/logs.hpp"

namespace run::view {

// Says on stderr what has changed since it last heard of the runs.
class ProgressNotes {
 public:
  explicit ProgressNotes(const store::Target& target);
  void operator()(const runs::Runs& runs);

 private:
  std::string news_of(const runs::Run& run);

  bool is_sweep_;
  int told_ = 0;  // the first attempt whose end is news
  std::string said_;
};

// Waits, saying what happens and how it ends, with the logs if there is a reader. Returns the status to exit
// with.
int wait_for_target(const store::Target& target, const Env& env, const Signals& signals,
                    LogReader* logs = nullptr);

// "3 running, 9 completed"
std::string states_of(const runs::Runs& runs);

}  // namespace run::view
