#pragma once

#include "config/config.hpp"

namespace run::plan {

// Warnings about settings that are valid, but are probably mistakes that would waste a job.
Strings config_warnings(const config::Config& config);

}  // namespace run::plan
