#pragma once

#include "base/env.hpp"
#include "config/config.hpp"

namespace run::config {

// The key to point at: the first that was given as an argument, or else the first that someone wrote.
std::string_view culprit(const Config& config, std::initializer_list<std::string_view> names);

// The rules between keys. Each throws a UsageError at the place of the key to change.

// What holds wherever the run starts, on `world_size` ranks.
void check_rules(const Config& config, int64_t world_size);

// That a launcher of the user's own has not started one rank where the config wants several. Any other
// difference is returned, as a warning.
std::optional<std::string> check_started_ranks(const Config& config, int64_t world_size);

// That the variables in run.require_env are set.
void check_required_env(const Config& config, const Env& env);

// That `resumed` can continue from the checkpoints of `original`.
void check_resumable(const Config& original, const Config& resumed);

}  // namespace run::config
