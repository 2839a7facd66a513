#pragma once

#include <optional>
#include <string>

#include "base/process.hpp"
#include "store/events.hpp"

namespace run::supervise {

// Claims the run's next attempt for the job, or for this process if there is none. Throws if another is at
// work.
store::AttemptLog begin_attempt(const store::RunFolder& folder, const std::optional<std::string>& job_id,
                                const Env& env);

// What it means for the run that its workers ended so.
store::Outcome outcome_of(const Exit& workers, bool told_to_end);

// Runs one attempt: the command, which starts the workers, with --attempt=N appended.
// Returns the status to exit with.
int supervise(const store::RunFolder& folder, Strings command, const std::optional<std::string>& job_id,
              const Env& env);

}  // namespace run::supervise
