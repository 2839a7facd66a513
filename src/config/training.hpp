#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"

// Interprets and checks the training tables: [train], [model], [data], [optimizer] and [checkpoint].
namespace run::config {

// The value of checkpoint.every, which is a number of steps, a duration or "auto".
struct CheckpointInterval {
  int64_t steps = 0;
  std::optional<Duration> time;
  bool is_auto = false;
};
CheckpointInterval checkpoint_interval(const Config& config);

// The parameters that share an optimizer and a schedule.
struct ParameterGroup {
  std::string name;  // empty for the parameters that no group matches
  Strings patterns;
  Config settings;  // with the group's own values in [optimizer]

  std::string key(std::string_view leaf) const;  // the full name of one of the group's keys
};

// The unnamed group comes first. The config must have the training defaults.
std::vector<ParameterGroup> parameter_groups(const Config& config);

// These functions throw a UsageError that points to the key to change.

// Checks the settings for training on `world_size` ranks.
void check_training(const Config& config, int64_t world_size);

// Checks that the batch can be divided equally among the ranks.
void check_batch(const Config& config, int64_t world_size);

// These check that the run's input files exist. They are separate, because only they access the disk.
void check_inputs(const Config& config);
void check_first_weights(const Config& config);  // not needed once a run has a checkpoint

}  // namespace run::config
