#pragma once

#include <filesystem>

#include "base/env.hpp"
#include "config/config.hpp"
#include "config/sweep.hpp"

namespace run::config {

// Loads a config from these layers, each of which overrides the ones before: the defaults, the user's own
// config, the files that `file` extends, `file`, and the KEY=VALUE overrides. Throws a UsageError at the
// first invalid value.
Config load(const std::filesystem::path& file, const Strings& overrides, const Env& env);

// Like load(), for a config that may have a [sweep]. Its draws go on from the `earlier` ones.
Sweep load_sweep(const std::filesystem::path& file, const Strings& overrides, const Env& env,
                 const Draws& earlier = {});

// Like load(), for the file that evaluate.config names. It may extend the training's config, so its [sweep],
// [evaluate] and [after] are left out.
Config load_evaluation(const std::filesystem::path& file, const Env& env);

// Like load(), but without the user's own config. It is for the frozen config of a run.
Config load_frozen(const std::filesystem::path& file, const Strings& overrides, const Env& env);

// Like load_frozen(), from the file's text.
Config parse_frozen(std::string_view text, const std::filesystem::path& file, const Env& env);

// Loads a frozen config in a rank. Unknown keys are accepted, because the rank's program may have been built
// before the version of `run` that wrote them.
Config load_in_rank(const std::filesystem::path& file, const Env& env);

// Above this number of tasks, the default of recovery.heartbeat_timeout grows in proportion.
constexpr int64_t kManyTasks = 4000;

// Records the nodes and ranks per node that another launcher chose, so that a resume uses the same numbers.
Config with_shape(const Config& config, std::optional<std::pair<int, int>> nodes_and_ranks);

// Returns the config with these values, which are not checked or converted. A null value removes the key.
Config with_values(const Config& config, const Json& values);

constexpr int64_t kDrawSeed = -1;

// If train.seed is kDrawSeed, returns the config with `seed` in its place, or with a random seed if none is
// given.
Config with_seed(const Config& config, std::optional<int64_t> seed = std::nullopt);

// A config with run.command has no defaults for training. This adds them, for a program that trains
// with run::train.
Config with_training_defaults(const Config& config);

}  // namespace run::config
