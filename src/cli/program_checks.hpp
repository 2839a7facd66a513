#pragma once

#include "base/env.hpp"
#include "config/sweep.hpp"

namespace run::cli {

// The keys of the config that neither `run` nor, as far as can be seen from here, the program reads.
Strings unread_keys(const config::Config& config, const Env& env);

// The warnings for a new submission that depend on the program's files, each once.
Strings check_program(const config::Sweep& sweep, const Env& env);

}  // namespace run::cli
