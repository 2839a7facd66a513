#pragma once

#include "base/env.hpp"
#include "store/run_folder.hpp"

namespace run::cli {

// Runs the supervisor and worker of a job on this machine, shows rank 0's output on stderr, and returns the
// status to exit with. Nothing that it starts outlives it.
int run_in_foreground(const store::RunFolder& folder, const Env& env);

}  // namespace run::cli
