#pragma once

#include "base/env.hpp"
#include "config/config.hpp"

namespace run::config {

// Chooses the key that an error points to: the first one given as an argument, or else the first one set in a
// file.
std::string_view key_to_blame(const Config& config, std::initializer_list<std::string_view> names);

// These functions check the rules between keys. Each throws a UsageError that points to the key to change.

// Checks the rules that apply to every run with `world_size` ranks, wherever it is started.
void check_rules(const Config& config, int64_t world_size);

// Throws if the user's own launcher started one rank although the config asks for several. Any other
// difference in the number of ranks is returned as a warning.
std::optional<std::string> check_started_ranks(const Config& config, int64_t world_size);

// Checks that the variables in run.require_env are set.
void check_required_env(const Config& config, const Env& env);

// Checks that `resumed` can continue from the checkpoints of `original`.
void check_resumable(const Config& original, const Config& resumed);

// Checks the same for a new run, which may have another name and run root.
void check_same_model(const Config& parent, const Config& fork, const std::string& parent_name);

}  // namespace run::config
