#pragma once

#include <optional>

#include "base/env.hpp"
#include "layout/layout.hpp"

namespace run::layout {

// How many GPUs the environment makes visible; nothing if it does not say.
std::optional<int> visible_gpus(const Env& env);

// The rank's index among `visible` GPUs, which must be at least one. More ranks than GPUs is a
// UsageError, unless they may share or Slurm has given each task a GPU of its own.
int pick_gpu(const Layout& rank, int visible, const Env& env, bool share);

// Throws, with both counts, if a rank of a run that asked for `asked` GPUs on each node finds too few.
void check_gpu_count(int asked, int found, const Env& env);

}  // namespace run::layout
