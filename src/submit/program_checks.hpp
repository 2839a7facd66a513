#pragma once

#include "base/env.hpp"
#include "config/sweep.hpp"

namespace run::submit {

// The warnings for a new submission that depend on the program's files, each once.
Strings check_program(const config::Sweep& sweep, const Env& env);

}  // namespace run::submit
