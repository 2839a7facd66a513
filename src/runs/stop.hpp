#pragma once

#include "runs/status_query.hpp"
#include "store/find.hpp"

namespace run::runs {

// Tells the script of a shared job that one of its points has a new request. Any other process ignores it.
constexpr int kLookForRequests = SIGURG;

struct Stopped {
  Runs runs;
  bool was_active = false;  // false if all of them had already ended
};

// Stops or cancels the target's runs, and waits until they have ended. Returns nothing if the user interrupts
// the wait.
std::optional<Stopped> stop_runs(const store::Target& target, bool cancel, const Env& env);

}  // namespace run::runs
