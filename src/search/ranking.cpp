#include "search/ranking.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace run::search {
namespace {

bool is_finite(const std::optional<double>& score) { return score && std::isfinite(*score); }

// The lowest of these is the best.
auto sort_key(const std::optional<double>& score, bool is_pruned, bool higher_is_better) {
  const double value = is_finite(score) ? score.value_or(0) : 0;
  return std::tuple(!is_finite(score), is_pruned, higher_is_better ? -value : value);
}

void sum_up(Group& group, const std::vector<Result>& results) {
  std::vector<double> scores;
  for (const size_t member : group.members) {
    const auto& [score, is_pruned, settings] = results[member];
    if (is_finite(score)) scores.push_back(score.value_or(0));
    if (is_pruned || (score && !is_finite(score))) ++group.pruned;
  }
  group.scored = std::ssize(scores);
  if (scores.empty()) return;
  const auto count = static_cast<double>(scores.size());
  const double mean = std::accumulate(scores.begin(), scores.end(), 0.0) / count;
  double squares = 0;
  for (const double score : scores) squares += (score - mean) * (score - mean);
  group.mean = mean;
  if (scores.size() > 1) group.spread = std::sqrt(squares / (count - 1));
}

std::vector<Group> form_groups(const std::vector<Result>& results, const std::vector<size_t>& best_first,
                               const std::string& average_over) {
  std::vector<Group> groups;
  std::map<std::string, size_t> by_settings;
  for (const size_t index : best_first) {
    Json settings = results[index].settings;
    settings.erase(average_over);
    const auto [entry, is_new] = by_settings.try_emplace(to_line(settings), groups.size());
    if (is_new) groups.push_back({std::move(settings)});
    groups[entry->second].members.push_back(index);
  }
  for (Group& group : groups) sum_up(group, results);
  return groups;
}

}  // namespace

Order rank(const std::vector<Result>& results, bool higher_is_better, const std::string& average_over) {
  Order order{std::vector<size_t>(results.size())};
  std::iota(order.results.begin(), order.results.end(), size_t{0});
  std::ranges::stable_sort(order.results, {}, [&](size_t index) {
    return sort_key(results[index].score, results[index].is_pruned, higher_is_better);
  });
  if (average_over.empty()) return order;
  order.groups = form_groups(results, std::exchange(order.results, {}), average_over);
  std::ranges::stable_sort(order.groups, {}, [&](const Group& group) {
    return sort_key(group.mean, group.pruned > 0, higher_is_better);
  });
  for (const Group& group : order.groups) std::ranges::copy(group.members, std::back_inserter(order.results));
  return order;
}

std::vector<Slice> slice_by(const std::vector<Result>& results, const std::string& key,
                            bool higher_is_better) {
  constexpr size_t kMostValues = 8;
  constexpr size_t kRanges = 4;
  std::map<Json, std::vector<const Result*>> by_value;
  for (const Result& result : results) by_value[result.settings.value(key, Json())].push_back(&result);
  const bool uses_ranges =
      by_value.size() > kMostValues &&
      std::ranges::all_of(by_value, [](const auto& one) { return one.first.is_number(); });
  std::vector<Slice> slices(uses_ranges ? kRanges : by_value.size());
  size_t position = 0;
  for (const auto& [value, members] : by_value) {
    Slice& slice = slices[position++ * slices.size() / by_value.size()];
    if (slice.points == 0) slice.lowest = value;
    slice.highest = value;
    for (const Result* member : members) {
      ++slice.points;
      if (member->is_pruned) ++slice.pruned;
      if (sort_key(member->score, false, higher_is_better) < sort_key(slice.best, false, higher_is_better))
        slice.best = member->score;
    }
  }
  return slices;
}

}  // namespace run::search
