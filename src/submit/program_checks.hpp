#pragma once

#include "base/env.hpp"
#include "config/sweep.hpp"

namespace run::submit {

// Returns the warnings that depend on the program's files, without duplicates.
Strings check_program(const config::Sweep& sweep, const Env& env);

}  // namespace run::submit
