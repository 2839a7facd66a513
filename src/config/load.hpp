#pragma once

#include <filesystem>

#include "base/env.hpp"
#include "config/config.hpp"
#include "config/sweep.hpp"

namespace run::config {

// Lays over each other, from the bottom: the defaults, the user's own config, the files that `file`
// extends, `file`, and the KEY=VALUE overrides. Throws a UsageError at the first wrong value.
Config load(const std::filesystem::path& file, const Strings& overrides, const Env& env);

// The same for a config that may have a [sweep].
Sweep load_sweep(const std::filesystem::path& file, const Strings& overrides, const Env& env);

// The same without the user's own config, for the frozen config of a run.
Config load_frozen(const std::filesystem::path& file, const Strings& overrides, const Env& env);

// The same, given the file's text.
Config parse_frozen(std::string_view text, const std::filesystem::path& file, const Env& env);

// A frozen config as a rank reads it. A later `run` may have written keys that the rank's program, built
// earlier, does not know; they pass unchecked.
Config load_in_rank(const std::filesystem::path& file, const Env& env);

// Above so many tasks, the default of recovery.heartbeat_timeout grows in proportion.
constexpr int64_t kManyTasks = 4000;

// The config as it stands for a run whose ranks someone else has placed, so that a resume repeats that.
Config with_shape(const Config& config, std::optional<std::pair<int, int>> nodes_and_ranks);

// The config with these values, which must be in the form that it stores. Null takes a key out.
Config with_values(const Config& config, const Json& values);

constexpr int64_t kDrawSeed = -1;

// If train.seed asks for a draw, the config with the given seed, or else a new one, in its place.
Config with_seed(const Config& config, std::optional<int64_t> seed = std::nullopt);

// A config with run.command has no defaults for training. This adds them, for a program that trains
// with run::train.
Config with_training_defaults(const Config& config);

}  // namespace run::config
