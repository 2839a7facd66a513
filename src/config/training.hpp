#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"

// What the tables from [train] on mean, and the rules between their keys.
namespace run::config {

// checkpoint.every, which is one or the other.
struct CheckpointInterval {
  int64_t steps = 0;
  std::optional<Duration> time;
};
CheckpointInterval checkpoint_interval(const Config& config);

// The parameters that share an optimizer and a schedule.
struct ParameterGroup {
  std::string name;  // empty for those that no group matches
  Strings patterns;
  Config settings;  // with the group's own values in [optimizer]

  std::string key(std::string_view leaf) const;  // as the user writes it
};

// The unnamed group comes first. The config must have the training defaults.
std::vector<ParameterGroup> parameter_groups(const Config& config);

// These throw a UsageError at the place of the key to change.

// What holds for training on `world_size` ranks.
void check_training(const Config& config, int64_t world_size);

// That the ranks can share the batch equally.
void check_batch(const Config& config, int64_t world_size);

// That the files the run reads are there. Kept apart, since these alone look at the disk.
void check_inputs(const Config& config);
void check_first_weights(const Config& config);  // for a new run; one with a checkpoint does without them

}  // namespace run::config
