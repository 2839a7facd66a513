#pragma once

#include "base/env.hpp"
#include "store/run_folder.hpp"

namespace run::submit {

// Runs `command`, which is the supervisor or a job script that starts it. Shows rank 0's output on stderr,
// and returns the exit status. All processes that it started are gone when it returns.
int run_in_foreground(const store::RunFolder& folder, const Strings& command, const Env& env);

// Records the stop of a run that was interrupted during setup.job, when it had no supervisor to record it.
void record_early_stop(const store::RunFolder& folder, const std::string& reason, const Env& env);

}  // namespace run::submit
