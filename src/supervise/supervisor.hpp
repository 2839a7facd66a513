#pragma once

#include <optional>
#include <string>

#include "base/process.hpp"
#include "store/events.hpp"

namespace run::supervise {

// The allocation that this environment is in. It is the run's own if the process is its batch script.
store::Allocation allocation_of(const std::optional<std::string>& job_id, bool batch, const Env& env);

// Claims the run's next attempt. Throws if another is at work.
store::AttemptLog begin_attempt(const store::RunFolder& folder, const store::Allocation& allocation,
                                const Env& env);

// What it means for the run that its workers ended so.
store::Outcome outcome_of(const Exit& workers, bool told_to_end);

// Runs one attempt: the command, which starts the workers, with --attempt=N appended.
// Returns the status to exit with.
int supervise(const store::RunFolder& folder, Strings command, const store::Allocation& allocation,
              const Env& env);

}  // namespace run::supervise
