#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace run {

// An environment as a value, so that decisions about it are pure.
using Env = std::map<std::string, std::string, std::less<>>;

Env current_env();

// The variable's value, unless it is unset or empty.
std::optional<std::string> lookup(const Env& env, std::string_view name);

// ~/.config/run and ~/.local/state/run, or their XDG places. Nothing for a user without a home.
std::optional<std::filesystem::path> user_config_dir(const Env& env);
std::optional<std::filesystem::path> user_state_dir(const Env& env);

std::string host_name();

// The CPUs that this process may run on.
int usable_cpus();

}  // namespace run
