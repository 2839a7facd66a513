#pragma once

#include "base/env.hpp"
#include "config/sweep.hpp"

namespace run::cli {

// The warnings for a new submission that depend on the program's files, each once.
Strings check_program(const config::Sweep& sweep, const Env& env);

}  // namespace run::cli
