#pragma once

#include "config/config.hpp"

// Warnings about settings that will not reach a user's program, or will not work with it.
namespace run::plan {

// The settings that only the program itself could read, from the file in RUN_CONFIG: `run` does not act on
// them, and no placeholder names them.
Strings keys_left_to_program(const config::Config& config);

// `source` is the command and its scripts.
Strings program_warnings(const config::Config& config, std::string_view source);

}  // namespace run::plan
