#pragma once

#include <functional>

#include "base/signals.hpp"
#include "supervise/standing.hpp"

namespace run::cli {

using Observer = std::function<void(const store::History&, const supervise::Standing&)>;

// Waits until the run has ended for good, through all its requeues; nothing after Ctrl-C. Until then,
// `observer` hears each answer from Slurm.
std::optional<supervise::Standing> await_end(const store::RunFolder& folder, const Env& env,
                                             const Signals& signals, const Observer& observer);

// The same, saying what happens and how it ends. Returns the status to exit with.
int wait_for_run(const store::RunFolder& folder, const Env& env, const Signals& signals);

}  // namespace run::cli
