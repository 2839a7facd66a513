#pragma once

#include "base/env.hpp"
#include "store/run_folder.hpp"

namespace run::submit {

// Runs the run's supervisor, or a script that ends in it, shows rank 0's output on stderr, and returns the
// status to exit with. Nothing that it starts outlives it.
int run_in_foreground(const store::RunFolder& folder, const Strings& command, Env env);

}  // namespace run::submit
