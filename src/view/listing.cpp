#include "view/listing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/units.hpp"

namespace run::view {
namespace {

std::string percent(double share) { return fmt::format("{:3.0f}%", std::floor(100 * share)); }

std::string progress_cell(const ListEntry& entry, const Style& style) {
  double sum = 0;
  for (const Summary& run : entry.runs)
    sum += entry.is_sweep && run.state() == store::State::kPruned
               ? 1
               : run.progress.value_or(run.state() == store::State::kCompleted ? 1 : 0);
  if (!entry.is_sweep && !entry.runs.front().progress) return "";
  const double share = sum / static_cast<double>(entry.runs.size());
  return style.width >= 100U ? style.bar(share, 10) + " " + percent(share) : percent(share);
}

std::string state_cell(const ListEntry& entry, const Style& style) {
  const store::State state =
      entry.is_sweep ? runs::overall_state(states_in(entry.runs)) : entry.runs.front().state();
  const bool unchecked = std::ranges::any_of(
      entry.runs, [](const Summary& run) { return !run.run->status.check_error.empty(); });
  return style.paint(name_of(state) + (unchecked ? "?" : ""), colour_of(state));
}

// For a sweep, the cell shows the lowest value of its points.
std::string metric_cell(const ListEntry& entry) {
  std::optional<double> lowest;
  for (const Summary& run : entry.runs) {
    if (run.score) lowest = std::fmin(*run.score, lowest.value_or(*run.score));
  }
  return score_cell(lowest);
}

std::string size_cell(const ListEntry& entry) {
  DiskUse all;
  for (const Summary& run : entry.runs) {
    if (run.disk_use) all.add(*run.disk_use);
  }
  return entry.runs.front().disk_use ? format_size(all.bytes()) : "";
}

std::string tags_cell(const ListEntry& entry) {
  std::set<std::string> tags;
  for (const Summary& run : entry.runs) tags.insert(run.tags.begin(), run.tags.end());
  return clip(one_line(join({tags.begin(), tags.end()}, ",")), 40);
}

Strings list_row(const ListEntry& entry, const Strings& keys, const Style& style) {
  const Summary& first = entry.runs.front();
  const auto& job = first.run->status.job;
  Strings row{one_line(entry.label), state_cell(entry, style), progress_cell(entry, style),
              first.step && !entry.is_sweep ? std::to_string(*first.step) : "", metric_cell(entry)};
  for (const std::string& key : keys) row.push_back(setting_cell(first.params.at(key)));
  row.insert(row.end(), {size_cell(entry), tags_cell(entry)});
  row.push_back(entry.launch_time() > 0 ? brief_time(epoch_seconds() - entry.launch_time()) : "");
  row.push_back(!job ? "" : one_line(entry.is_sweep ? split(job->id, '_').front() : job->id));
  row.push_back(
      clip(one_line(entry.is_sweep ? count_states(states_in(entry.runs)) : explain_state(*first.run)), 100));
  return row;
}

}  // namespace

std::string count_states(const std::vector<store::State>& states) {
  std::map<store::State, int> counts;
  for (const store::State state : states) ++counts[state];
  Strings parts;
  for (const auto& [state, count] : counts) parts.push_back(fmt::format("{} {}", count, name_of(state)));
  return join(parts, ", ");
}

std::string key_title(const std::string& key, const Strings& keys) {
  const std::string leaf = "." + key.substr(key.rfind('.') + 1);
  const auto alike =
      std::ranges::count_if(keys, [&](const std::string& other) { return other.ends_with(leaf); });
  return one_line(alike > 1 ? key : leaf.substr(1));
}

std::string score_cell(const std::optional<double>& score) {
  return score ? fmt::format("{:#.5g}", *score) : "";
}

std::string setting_cell(const Json& value) { return value.is_null() ? "" : clip(brief_value(value), 40); }

double ListEntry::launch_time() const {
  double time = 0;
  for (const Summary& run : runs) time = std::max(time, run.run->history.launch_time());
  return time;
}

std::vector<store::State> states_in(std::span<const Summary> runs) {
  std::vector<store::State> states;
  for (const Summary& run : runs) states.push_back(run.state());
  return states;
}

std::string states_of(const runs::Runs& runs) {
  std::vector<store::State> states;
  for (const runs::Run& run : runs) states.push_back(run.status.state);
  return count_states(states);
}

Strings render_list(const std::vector<ListEntry>& entries, const std::string& metric, const Strings& keys,
                    const Style& style) {
  std::vector<Column> columns{
      {"RUN"}, {"STATE"}, {"PROGRESS", true, 2}, {"STEP", true, 4}, {one_line(metric), true}};
  for (const std::string& key : keys) columns.push_back({key_title(key, keys), true, 1});
  columns.insert(
      columns.end(),
      {{"SIZE", true}, {"TAGS", false, 2}, {"AGE", true, 3}, {"JOB", false, 5}, {"NOTE", false, 6}});
  std::vector<Strings> rows;
  rows.reserve(entries.size());
  for (const ListEntry& entry : entries) rows.push_back(list_row(entry, keys, style));
  return render_table(columns, std::move(rows), style);
}

}  // namespace run::view
