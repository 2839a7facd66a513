#pragma once

#include <optional>
#include <string>

#include "base/process.hpp"
#include "supervisor/context.hpp"

namespace run::supervisor {

// The allocation that this environment is in. It is the run's own if the process is its batch script.
store::Allocation allocation_of(const std::optional<std::string>& job_id, bool batch, const Env& env);

// Claims the run's next attempt. Throws if another is at work. Only a supervisor gives `progress`.
store::AttemptLog begin_attempt(const store::RunFolder& folder, const store::Allocation& allocation,
                                const Env& env,
                                const std::optional<store::CheckpointProgress>& progress = {});

// What it means for the run that its workers ended so.
store::Outcome outcome_of(const Exit& workers, bool told_to_end);

// Runs one attempt after another, until the run ends or goes back to the queue. An attempt is the command,
// which starts the workers, with --attempt=N appended. Returns the status to exit with.
int supervise(const Context& run, const Strings& command);

// The same for an allocation that cannot have an attempt, since its setup.job has failed.
int supervise_failure(const Context& run, const Fault& fault);

}  // namespace run::supervisor
