#pragma once

#include "base/env.hpp"
#include "config/config.hpp"

// Supports --here, which runs the job script in the shell's current allocation.
namespace run::submit {

// Throws a UsageError unless the shell is in an allocation with enough nodes.
void check_allocation(const config::Config& config, const Env& env);

// Returns the environment for the script. If the shell runs in a job step, that step's variables are removed
// so that the new job step does not inherit them.
Env allocation_env(Env env);

}  // namespace run::submit
