#pragma once

#include <set>
#include <string>

#include "base/env.hpp"

namespace run::worker {

// Starts CUDA on each of these GPUs, numbered as a rank with this environment sees them, and returns what
// went wrong, or an empty string. It does that in a child process, since a faulty GPU may block the driver
// for good. Where NVIDIA's driver library is not installed, as with AMD GPUs, there is nothing to check.
std::string check_gpus(const std::set<int>& devices, const Env& rank_env);

}  // namespace run::worker
