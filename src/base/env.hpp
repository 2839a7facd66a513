#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace run {

// Environment variables as a plain value, so that the code which reads them can be pure.
using Env = std::map<std::string, std::string, std::less<>>;

Env current_env();

// Returns the variable's value, or nothing if it is unset or empty.
std::optional<std::string> lookup(const Env& env, std::string_view name);

// Return ~/.config/run and ~/.local/state/run, or their XDG equivalents, or nothing if the user has no home.
std::optional<std::filesystem::path> user_config_dir(const Env& env);
std::optional<std::filesystem::path> user_state_dir(const Env& env);

std::string host_name();

// Counts the CPUs that this process may run on.
int usable_cpus();

}  // namespace run
