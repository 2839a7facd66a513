#pragma once

#include "supervisor/context.hpp"

// The supervisor's part in [evaluate]. A failure here is only a warning, since the run itself is not harmed.
namespace run::supervisor {

// Submits the evaluations that are due, and with `has_completed` also one for the last checkpoint. A run in
// the foreground leaves that to the command that started it.
void submit_evaluations(const Context& run, bool has_completed);

// If the run is an evaluation, this gives its results to the run that it has evaluated, and frees the
// checkpoint that was kept for it.
void write_results_to_parent(const Context& run);

}  // namespace run::supervisor
