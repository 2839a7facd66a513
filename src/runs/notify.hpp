#pragma once

#include "base/env.hpp"
#include "config/config.hpp"
#include "store/history.hpp"

namespace run::runs {

// Runs notify.command for a run that has ended. A failure is only a warning.
void notify(const store::RunFolder& folder, const config::Config& config, store::State state,
            const std::string& reason, Env env);

}  // namespace run::runs
