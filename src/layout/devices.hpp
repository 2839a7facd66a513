#pragma once

#include <optional>

#include "base/env.hpp"
#include "layout/layout.hpp"

namespace run::layout {

// The number of GPUs in CUDA_VISIBLE_DEVICES or its AMD equivalents. Returns nothing if none of them is set.
std::optional<int> visible_gpus(const Env& env);

// Returns the index of the rank's GPU. `visible` must be at least 1. Throws a UsageError if there are more
// ranks than GPUs, unless `share` is set or Slurm has given each task its own GPU.
int pick_gpu(const Layout& rank, int visible, const Env& env, bool share);

// Throws if the run requested `asked` GPUs on each node, but a rank finds too few.
void check_gpu_count(int asked, int found, const Env& env);

}  // namespace run::layout
