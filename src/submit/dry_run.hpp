#pragma once

#include "base/env.hpp"
#include "config/sweep.hpp"

namespace run::submit {

// Prints the scripts that a submit would give to sbatch, and writes nothing.
int dry_run(const config::Sweep& sweep, bool has_dependencies, const Env& env);

}  // namespace run::submit
