#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"

namespace run::config {

// Where a sweep's random draws stand.
struct Draws {
  std::optional<int64_t> seed;
  int64_t count = 0;  // the number that have been made
};

// The runs that one config describes. Without [sweep], there is one point and `keys` is empty.
struct Sweep {
  Strings keys;  // the keys that the sweep sets
  std::vector<Config> points;
  Json rules = Json::object();  // those of [sweep]'s own keys that are set, such as "metric" or "pack"
  Draws draws;
  Strings warnings;
};

// Removes [sweep] from the settings, and returns the values of each point: every listed point, combined with
// every draw and every combination of the grid. A key that an argument sets is not swept. The result is empty
// if no key is swept. It sets the sweep's rules and warnings, and goes on from its draws.
std::vector<Settings> take_points(Settings& settings, Sweep& sweep);

// Throws a UsageError if the sweep's rules do not fit its points.
void check_sweep(const Sweep& sweep);

}  // namespace run::config
