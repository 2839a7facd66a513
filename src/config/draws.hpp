#pragma once

#include <cstdint>
#include <string>

#include "config/config.hpp"

// The random values of a sweep's keys, as in "params.lr" = { log_uniform = [1e-5, 1e-2] }.
namespace run::config {

bool is_distribution(std::string_view name);

// Whether the name is a misspelt distribution, or one that Optuna, Ray Tune or W&B have.
bool is_meant_as_distribution(std::string_view name);

constexpr const char* kDistributionsHint =
    "the distributions are uniform, log_uniform, int_uniform and choice, as in { log_uniform = [1e-5, 1e-2] "
    "}";

class Distribution {
 public:
  // `kind` is a name such as log_uniform, and `arguments` its list. Throws a UsageError if they do not fit.
  Distribution(std::string key, std::string kind, Setting arguments);

  const std::string& key() const { return key_; }
  const Origin& origin() const { return arguments_.origin; }

  // The value depends only on the seed, the draw's number and this key. So adding draws or other keys to a
  // sweep changes none of its earlier values.
  Setting draw(int64_t seed, int64_t number) const;

 private:
  std::string key_;
  std::string kind_;
  Setting arguments_;
};

}  // namespace run::config
