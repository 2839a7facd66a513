#pragma once

#include "config/config.hpp"

// Warnings about settings that will not reach a user's program, or will not work with it.
namespace run::plan {

// Whether only the program itself could read the key, from the file in RUN_CONFIG: `run` does not act on it,
// and no placeholder names it.
bool is_left_to_program(const config::Config& config, const std::string& key);

// Warns of each such key. Call it only for a program that does not read the file in RUN_CONFIG.
Strings unread_key_warnings(const config::Config& config, const Strings& swept_keys);

// `source` is the text of the command and of its scripts.
Strings program_warnings(const config::Config& config, std::string_view source);

}  // namespace run::plan
