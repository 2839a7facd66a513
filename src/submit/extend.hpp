#pragma once

#include "base/env.hpp"
#include "config/sweep.hpp"
#include "store/sweep.hpp"
#include "submit/fork.hpp"

// `run submit --extend`, which adds points to a sweep.
namespace run::submit {

// Throws a UsageError unless the name is that of one of the user's own sweeps.
store::Sweep find_sweep_to_extend(const std::string& name, const Env& env);

// Leaves only the points that the sweep does not have yet, and gives them its name and run root. The keys
// become all those in which the old and the new points differ. Throws a UsageError if the config would
// change how early stopping compares them.
void keep_new_points(config::Sweep& wanted, const store::Sweep& existing, const std::optional<Fork>& fork,
                     const Env& env);

}  // namespace run::submit
