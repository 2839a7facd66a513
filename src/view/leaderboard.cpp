#include "view/leaderboard.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/parallel.hpp"
#include "config/keys.hpp"
#include "metrics/readers.hpp"
#include "view/listing.hpp"
#include "view/secrets.hpp"

namespace run::view {
namespace {

std::optional<double> best_value(const store::RunFolder& folder, const Ranking& ranking) {
  const std::vector<metrics::Curve> curves = metrics::read_curves(folder, 2).curves;
  const auto curve = std::ranges::find(curves, ranking.metric, &metrics::Curve::name);
  if (curve == curves.end()) return std::nullopt;
  double best = std::nan("");
  for (const metrics::CurvePoint& point : curve->points)
    best = ranking.higher_is_better ? std::fmax(best, point.high) : std::fmin(best, point.low);
  return best;
}

std::vector<search::Result> results_of(const std::vector<Summary>& runs) {
  std::vector<search::Result> results;
  results.reserve(runs.size());
  for (const Summary& run : runs)
    results.push_back({run.score, run.state() == store::State::kPruned,
                       run.params.is_null() ? Json::object() : run.params});
  return results;
}

std::string count_cell(int64_t count) { return count > 0 ? std::to_string(count) : ""; }

Strings render_groups(const store::Sweep& sweep, const std::vector<Summary>& points, const Ranking& ranking,
                      const Style& style) {
  Strings keys = sweep.keys;
  std::erase(keys, sweep.average_over);
  std::vector<Column> columns{{"GROUP"}, {"mean " + one_line(ranking.title()), true}, {"SPREAD", true}};
  for (const std::string& key : keys) columns.push_back({key_title(key, sweep.keys), true, 1});
  columns.insert(columns.end(), {{"PRUNED", true, 2}, {"POINTS", false, 3}});
  std::vector<Strings> rows;
  for (const search::Group& group : ranking.groups) {
    Strings& row = rows.emplace_back(Strings{std::to_string(rows.size() + 1), score_cell(group.mean),
                                             group.spread ? fmt::format("{:#.2g}", *group.spread) : ""});
    for (const std::string& key : keys) row.push_back(setting_cell(group.settings.value(key, Json())));
    Strings names;
    for (const size_t member : group.members) names.push_back(points[member].run->folder.dir.filename());
    row.insert(row.end(), {count_cell(group.pruned), abridge(names, 5, " ")});
  }
  return render_table(columns, std::move(rows), style);
}

Strings render_slices(const store::Sweep& sweep, const std::vector<Summary>& points, const Ranking& ranking,
                      const Style& style) {
  const std::vector<search::Result> results = results_of(points);
  std::vector<Strings> rows;
  for (const std::string& key : sweep.keys) {
    const std::vector<search::Slice> slices = search::slice_by(results, key, ranking.higher_is_better);
    if (slices.size() == points.size() || slices.size() == 1 || key == sweep.average_over) continue;
    for (const search::Slice& slice : slices) {
      const std::string rest = slice.lowest == slice.highest ? "" : " to " + setting_cell(slice.highest);
      rows.push_back({key_title(key, sweep.keys), setting_cell(slice.lowest) + rest, score_cell(slice.best),
                      std::to_string(slice.points), count_cell(slice.pruned)});
    }
  }
  if (rows.empty()) return {};
  return render_table({{"SETTING"},
                       {"VALUE"},
                       {"best " + one_line(ranking.metric), true},
                       {"POINTS", true, 1},
                       {"PRUNED", true, 2}},
                      std::move(rows), style);
}

std::string describe_order(const store::Sweep& sweep, const Leaderboard& board) {
  const Ranking& ranking = board.ranking;
  const Summary& best = board.points.front();
  if (best.score) {
    return fmt::format("; {} {}{} first", ranking.higher_is_better ? "highest" : "lowest",
                       ranking.groups.empty() ? "" : "mean ", one_line(ranking.metric));
  }
  if (sweep.metric.empty()) return "";
  const Strings names = metrics::logged_names(best.run->folder);
  return "; no point has logged " + one_line(sweep.metric) + " so far" +
         (names.empty() ? "" : ", but only " + one_line(abridge(names, 12)));
}

}  // namespace

RankOptions RankOptions::of(const store::Sweep& sweep, const std::string& metric) {
  const bool is_own = metric.empty() || metric == sweep.metric;
  return {is_own ? sweep.metric : metric, is_own ? sweep.goal : "auto", sweep.ranks_by_best,
          sweep.average_over};
}

Ranking rank(std::vector<Summary>& runs, const RankOptions& options) {
  const bool validated =
      std::ranges::any_of(runs, [](const Summary& run) { return run.metric("val_loss").has_value(); });
  const std::string name = !options.metric.empty() ? options.metric : validated ? "val_loss" : "loss";
  Ranking ranking{name, config::higher_is_better(name, options.goal), options.by_best};
  for_each_index(runs.size(), [&](size_t index) {
    Summary& run = runs[index];
    run.score = options.by_best ? best_value(run.run->folder, ranking) : run.metric(name);
  });
  search::Order order = search::rank(results_of(runs), ranking.higher_is_better, options.average_over);
  std::vector<Summary> sorted;
  sorted.reserve(runs.size());
  for (const size_t index : order.results) sorted.push_back(std::move(runs[index]));
  runs = std::move(sorted);
  size_t place = 0;
  for (search::Group& group : order.groups) {
    for (size_t& member : group.members) member = place++;
  }
  ranking.groups = std::move(order.groups);
  return ranking;
}

Leaderboard rank_sweep(const store::Sweep& sweep, const runs::Runs& runs) {
  Leaderboard board{summarise(runs, {sweep.keys, sweep.metric, /*validation=*/true})};
  board.ranking = rank(board.points, RankOptions::of(sweep));
  return board;
}

Strings render_sweep(const store::Sweep& sweep, const Leaderboard& board, const Style& style) {
  const Ranking& ranking = board.ranking;
  const std::string title = fmt::format("{}: {}{}", style.paint(one_line(sweep.label()), Colour::kBold),
                                        count_states(states_in(board.points)), describe_order(sweep, board));
  std::vector<ListEntry> entries;
  entries.reserve(board.points.size());
  for (const Summary& point : board.points)
    entries.push_back({point.run->folder.dir.filename(), {&point, 1}});
  Strings lines = style.width ? wrap(title, *style.width) : Strings{title};
  std::ranges::move(render_list(entries, ranking.title(), sweep.keys, style), std::back_inserter(lines));
  return lines;
}

Strings render_findings(const store::Sweep& sweep, const std::vector<Summary>& points, const Ranking& ranking,
                        const Style& style) {
  Strings lines;
  const auto add = [&](Strings table) {
    if (!table.empty()) lines.emplace_back();
    std::ranges::move(table, std::back_inserter(lines));
  };
  if (!points.front().score) return lines;
  if (!ranking.groups.empty()) add(render_groups(sweep, points, ranking, style));
  add(render_slices(sweep, points, ranking, style));
  return lines;
}

Json groups_json(const std::vector<Summary>& points, const Ranking& ranking) {
  Json list = Json::array();
  for (const search::Group& group : ranking.groups) {
    Strings names;
    for (const size_t member : group.members) names.push_back(points[member].label);
    list.push_back({{"params", without_secrets(group.settings)},
                    {"mean", or_null(group.mean)},
                    {"spread", or_null(group.spread)},
                    {"scored", group.scored},
                    {"pruned", group.pruned},
                    {"points", names}});
  }
  return list;
}

}  // namespace run::view
