#pragma once

#include "base/env.hpp"
#include "config/config.hpp"

// --here: running a job's script in the allocation that the shell is in.
namespace run::submit {

// Throws a UsageError unless the shell is in an allocation with enough nodes.
void check_allocation(const config::Config& config, const Env& env);

// The environment for the script, without what a step that this shell is in would pass on to the next.
Env allocation_env(Env env);

}  // namespace run::submit
