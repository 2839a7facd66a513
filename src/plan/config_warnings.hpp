#pragma once

#include "config/config.hpp"

namespace run::plan {

// Warnings about what is allowed, but is more likely a slip that would waste a job.
Strings config_warnings(const config::Config& config);

}  // namespace run::plan
