#pragma once

#include "base/env.hpp"
#include "config/config.hpp"

namespace run::config {

// The rules between keys. Each throws a UsageError at the place of the key to change.

// What holds wherever the run starts, on `world_size` ranks.
void check_rules(const Config& config, int64_t world_size);

// That a launcher of the user's own has not started one rank where the config wants several. Any other
// difference is returned, as a warning.
std::optional<std::string> check_started_ranks(const Config& config, int64_t world_size);

// That the ranks can share the batch equally.
void check_batch(const Config& config, int64_t world_size);

// That the variables in run.require_env are set.
void check_required_env(const Config& config, const Env& env);

// That the files the run reads are there. Kept apart, since it alone looks at the disk.
void check_inputs(const Config& config);

// That `resumed` can continue from the checkpoints of `original`.
void check_resumable(const Config& original, const Config& resumed);

}  // namespace run::config
