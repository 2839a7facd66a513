#pragma once

#include <string>

#include "base/files.hpp"
#include "config/config.hpp"
#include "supervisor/context.hpp"

namespace run::supervisor {

// run.command, followed by the scripts that it names and those that its shell scripts name. `work_dir` is
// where the program starts. A script that cannot be read is left out.
std::string read_program_source(const config::Config& config, const fs::path& work_dir);

// Whether the run's program is going to use the client, as far as its source shows.
bool expects_client(const Context& run);

}  // namespace run::supervisor
