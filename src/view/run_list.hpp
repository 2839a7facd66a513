#pragma once

#include "view/terminal.hpp"

namespace run::view {

struct ListOptions {
  Strings names;
  Strings states;
  Strings tags;
  std::optional<std::string> since;
  std::string metric;
  bool highest = false;
  bool lowest = false;
  bool best = false;  // rank by the best value of the metric, and not by the latest
  Strings keys;
  bool size = false;
  size_t limit = SIZE_MAX;
  bool json = false;
};

// Finds, filters and sorts runs for `run ls`, and returns the lines to print.
Strings list_runs(const ListOptions& options, const Style& style, const Env& env);

}  // namespace run::view
