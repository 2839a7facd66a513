#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"

namespace run::config {

// The runs that one config describes. Without [sweep], there is one point and `keys` is empty.
struct Sweep {
  Strings keys;  // the keys that the sweep sets
  std::vector<Config> points;
  std::string metric;  // may be empty
  std::string goal;
};

// Removes [sweep] from the settings, and returns the values of each point: every listed point, combined with
// every combination of the grid. A key that an argument sets is not swept. The result is empty if no key is
// swept.
std::vector<Settings> take_points(Settings& settings);

}  // namespace run::config
