#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/json.hpp"

namespace run::config {

// A quick look at a run's frozen config, for lists of thousands. It checks nothing, and never throws.
class UncheckedConfig {
 public:
  explicit UncheckedConfig(const std::filesystem::path& file);

  // Null if the key is not set, or the file cannot be read.
  Json value(std::string_view key) const;

  // Every setting, by dotted key.
  Json all() const;

 private:
  std::string text_;
};

}  // namespace run::config
