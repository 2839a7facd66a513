#pragma once

#include "supervisor/context.hpp"

namespace run::supervisor {

// Runs one attempt after another, until the run ends or goes back to the queue. The command starts a job step
// of workers, and gets --attempt=N appended. With a `set_up_fault`, no attempt can be made in this
// allocation. Returns the status to exit with.
int supervise(const Context& run, const Strings& command, const std::optional<Fault>& set_up_fault = {});

}  // namespace run::supervisor
