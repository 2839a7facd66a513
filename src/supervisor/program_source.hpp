#pragma once

#include <string>

#include "base/files.hpp"
#include "config/config.hpp"

namespace run::supervisor {

// run.command, followed by the scripts that it names and those that its shell scripts name. `work_dir` is
// where the program starts. A script that cannot be read is left out.
std::string read_program_source(const config::Config& config, const fs::path& work_dir);

}  // namespace run::supervisor
