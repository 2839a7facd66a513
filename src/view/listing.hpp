#pragma once

#include <span>

#include "view/summary.hpp"
#include "view/terminal.hpp"

// Renders tables with one line for each run.
namespace run::view {

// A run, or all the points of a sweep.
struct ListEntry {
  std::string label;
  std::span<const Summary> runs;
  bool is_sweep = false;

  double launch_time() const;
};

// The table has a column for the runs' scores, with the title `metric`, and one for each of `keys` for which
// any run has a value.
Strings render_list(const std::vector<ListEntry>& entries, const std::string& metric, const Strings& keys,
                    const Style& style);

// Shortens optimizer.lr to "lr", unless another key also ends in ".lr".
std::string key_title(const std::string& key, const Strings& keys);
std::string score_cell(const std::optional<double>& score);
std::string setting_cell(const Json& value);

// Returns text such as "3 running, 9 completed".
std::string states_of(const runs::Runs& runs);
std::string count_states(const std::vector<store::State>& states);

std::vector<store::State> states_in(std::span<const Summary> runs);

}  // namespace run::view
