#pragma once

#include "view/terminal.hpp"

namespace run::view {

struct ListOptions {
  Strings names;
  Strings states;
  std::optional<std::string> since;
  std::string metric;
  bool highest = false;
  bool lowest = false;
  Strings keys;
  size_t limit = SIZE_MAX;
  bool json = false;
};

// Finds, filters and sorts runs for `run ls`, and returns the lines to print.
Strings list_runs(const ListOptions& options, const Style& style, const Env& env);

}  // namespace run::view
