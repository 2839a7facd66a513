#pragma once

#include "base/env.hpp"
#include "config/sweep.hpp"
#include "store/sweep.hpp"

namespace run::submit {

// Prints the scripts that a submit would give to sbatch, and writes nothing.
int dry_run(const config::Sweep& sweep, const std::optional<store::Sweep>& extended, bool has_dependencies,
            const Env& env);

}  // namespace run::submit
