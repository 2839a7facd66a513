#pragma once

#include "search/ranking.hpp"
#include "store/sweep.hpp"
#include "view/summary.hpp"
#include "view/terminal.hpp"

// Ranks runs by a metric, and shows what a sweep has found.
namespace run::view {

// The fields mean the same as in [sweep].
struct RankOptions {
  std::string metric;
  std::string goal = "auto";
  bool by_best = false;
  std::string average_over;

  // The sweep's own rules, but with this metric if it is not empty.
  static RankOptions of(const store::Sweep& sweep, const std::string& metric = "");
};

struct Ranking {
  std::string metric;
  bool higher_is_better = false;
  bool by_best = false;
  std::vector<search::Group> groups;  // their members are indices into the sorted runs

  std::string title() const { return by_best ? "best " + metric : metric; }
};

// Gives each run its score, and sorts them, best first.
Ranking rank(std::vector<Summary>& runs, const RankOptions& options);

struct Leaderboard {
  std::vector<Summary> points;
  Ranking ranking;
};
Leaderboard rank_sweep(const store::Sweep& sweep, const runs::Runs& runs);

// Renders a line about the whole sweep, and then the table of its points.
Strings render_sweep(const store::Sweep& sweep, const Leaderboard& board, const Style& style);

// Renders a table of the groups, and one of the metric against each swept setting, each after an empty line.
// The second is left out if it would only repeat the points.
Strings render_findings(const store::Sweep& sweep, const std::vector<Summary>& points, const Ranking& ranking,
                        const Style& style);

Json groups_json(const std::vector<Summary>& points, const Ranking& ranking);

}  // namespace run::view
