#pragma once

#include <c10/core/Device.h>

#include "config/config.hpp"
#include "layout/layout.hpp"

namespace run::train {

// Sets TF32, the precision of matrix products, cuDNN's benchmark mode and deterministic algorithms. It must
// be called before CUDA is first used.
void set_switches(const config::Config& config);

// Makes the rank's device the current one. Throws if the run asks for GPUs that are not there.
c10::Device choose_device(const config::Config& config, const layout::Layout& place, const Env& env);

}  // namespace run::train
