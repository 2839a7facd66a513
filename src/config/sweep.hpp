#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"

namespace run::config {

// The runs that one config stands for. Without [sweep] there is one, and no keys.
struct Sweep {
  Strings keys;  // that the sweep sets
  std::vector<Config> points;
  std::string metric;  // may be empty
  std::string goal;
};

// Takes [sweep] out of the settings, and returns what each of its points sets: every listed point, with every
// combination of the grid. A key that an argument sets is not swept. Nothing if no key is.
std::vector<Settings> take_points(Settings& settings);

}  // namespace run::config
