#pragma once

#include "base/signals.hpp"
#include "runs/status_query.hpp"

namespace run::runs {

struct Observer {
  // Called after each query to Slurm, with the runs that are still live.
  std::function<void(const Runs&)> on_answer;
  std::function<bool()> on_tick;  // called several times a second; false ends the wait
};

// Waits until the runs have ended, through all their requeues. Returns nothing after Ctrl-C.
std::optional<Runs> await_end(const std::vector<store::RunFolder>& folders, const Env& env,
                              const Signals& signals, const Observer& observer);

}  // namespace run::runs
