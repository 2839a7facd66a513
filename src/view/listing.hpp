#pragma once

#include <span>

#include "store/sweep.hpp"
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

// The table has a column for `metric`, and one for each of `keys` for which any run has a value.
Strings render_list(const std::vector<ListEntry>& entries, const std::string& metric, const Strings& keys,
                    const Style& style);

// A sweep's points, best first.
struct Leaderboard {
  std::vector<Summary> points;
  Ranking ranking;
};
Leaderboard rank_sweep(const store::Sweep& sweep, const runs::Runs& runs);

// Renders a line about the whole sweep, and then the table of its points.
Strings render_sweep(const store::Sweep& sweep, const Leaderboard& board, const Style& style);

// Returns text such as "3 running, 9 completed".
std::string states_of(const runs::Runs& runs);

std::vector<store::State> states_in(std::span<const Summary> runs);

}  // namespace run::view
