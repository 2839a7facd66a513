#pragma once

#include "base/env.hpp"
#include "config/sweep.hpp"

namespace run::cli {

// Prints the scripts that a submit would give to sbatch, and writes nothing.
int dry_run(const config::Sweep& sweep, bool gated, const Env& env);

}  // namespace run::cli
