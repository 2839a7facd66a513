#pragma once

#include "submit/launch.hpp"

namespace run::submit {

// Runs the request's runs in the foreground, on this machine (--local) or in the shell's allocation (--here),
// and then their evaluations. Returns the status to exit with.
int launch_here(LaunchRequest& request, const Env& env);

}  // namespace run::submit
