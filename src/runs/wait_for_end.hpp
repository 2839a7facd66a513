#pragma once

#include "base/signals.hpp"
#include "runs/status_query.hpp"

namespace run::runs {

using Runs = std::vector<Run>;

struct Observer {
  std::function<void(const Runs&)> on_answer;  // from Slurm, with the runs that have yet to end
  std::function<bool()> on_tick;               // several times a second; false ends the wait
};

// Waits until the runs have ended for good, through all their requeues; nothing after Ctrl-C.
std::optional<Runs> await_end(const std::vector<store::RunFolder>& folders, const Env& env,
                              const Signals& signals, const Observer& observer);

// For a command that looks once. It warns of what could not be checked.
Runs look_at(const std::vector<store::RunFolder>& folders, const Env& env,
             store::Depth depth = store::Depth::kUsual);

}  // namespace run::runs
