#pragma once

#include "runs/wait_for_end.hpp"
#include "store/find.hpp"
#include "view/logs.hpp"

namespace run::view {

// Prints to stderr what has changed in the runs since the last call.
class ProgressNotes {
 public:
  explicit ProgressNotes(const store::Target& target);
  void operator()(const runs::Runs& runs);

 private:
  std::string news_of(const runs::Run& run);

  bool is_sweep_;
  int told_ = 0;  // the first attempt whose end has not been printed
  std::string said_;
};

// Waits for the target to end, and prints what happens on the way. If there is a reader, it prints the logs
// too. Returns the command's exit status.
int wait_for_target(const store::Target& target, const Env& env, const Signals& signals,
                    LogReader* logs = nullptr);

}  // namespace run::view
