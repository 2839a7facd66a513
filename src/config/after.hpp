#pragma once

#include <string_view>

#include "config/config.hpp"

// {after.run_dir} and {after.checkpoint}, by which a config names the run that it follows or evaluates.
namespace run::config {

constexpr const char* kAfterRunDir = "after.run_dir";
constexpr const char* kAfterCheckpoint = "after.checkpoint";

// Whether a value of the config has the placeholder of this key.
bool uses_placeholder(const Config& config, std::string_view key);

inline bool uses_earlier_run(const Config& config) {
  return uses_placeholder(config, kAfterRunDir) || uses_placeholder(config, kAfterCheckpoint);
}

// Puts the values of [after] into paths and into the program's own values, such as train.weights and
// params.model. Commands keep their placeholders, which are filled in and quoted when a rank starts.
Config with_after_filled_in(const Config& config);

}  // namespace run::config
