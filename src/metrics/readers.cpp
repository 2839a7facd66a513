#include "metrics/readers.hpp"

#include <algorithm>
#include <ranges>

#include "metrics/evaluations.hpp"
#include "metrics/lines.hpp"

namespace run::metrics {

Json latest_metrics(const store::RunFolder& folder, const Strings& wanted, off_t reach, bool all_recent) {
  const MetricsFile file(folder);
  MetricsLine line;
  Rewinds rewinds;
  Strings seen;
  Strings missing = wanted;
  const std::vector<Row> evaluated = read_results(folder, /*only_newest=*/true);
  const Values results = evaluated.empty() ? Values() : evaluated.back().values;
  for (const auto& [name, value] : results) std::erase(missing, name);
  std::vector<Json> newest_first;
  off_t depth = 0;
  file.backwards(file.size() - reach, file.size(), [&](std::string_view text) {
    const bool recent = seen.empty() || (all_recent && depth + std::ssize(text) < kMetricsTail);
    depth += std::ssize(text) + 1;
    const bool of_use =
        recent || std::ranges::any_of(missing, [&](const std::string& name) { return contains(text, name); });
    const auto is_news = [&](const NumberField& field) {
      return recent ? !has(seen, field.name) : has(missing, field.name);
    };
    if (of_use && line.read(text) && !rewinds.have_undone(line) &&
        std::ranges::any_of(line.fields(), is_news)) {
      newest_first.push_back(parse_json(text));
      for (const NumberField& field : line.fields()) {
        seen.emplace_back(field.name);
        std::erase(missing, field.name);
      }
    }
    return recent || !missing.empty();
  });
  Json metrics = Json::object();
  for (Json& values : newest_first | std::views::reverse) {
    if (metrics.empty()) {
      metrics = std::move(values);
    } else {
      metrics.update(values);
    }
  }
  for (const auto& [name, value] : results) metrics[name] = std::isnan(value) ? Json() : Json(value);
  return metrics;
}

Strings logged_names(const store::RunFolder& folder) {
  constexpr off_t kReach = off_t{16} << 20;
  const MetricsFile file(folder);
  MetricsLine line;
  Strings names;
  file.backwards(file.size() - kReach, file.size(), [&](std::string_view text) {
    if (!line.read(text)) return true;
    for (const NumberField& field : line.fields()) {
      if (!has(names, field.name)) names.emplace_back(field.name);
    }
    return true;
  });
  return names;
}

std::vector<Row> read_rows(const store::RunFolder& folder) {
  const MetricsFile file(folder);
  MetricsLine line;
  Rewinds rewinds;
  std::map<int64_t, Row> by_step;
  file.backwards(0, file.size(), [&](std::string_view text) {
    const auto number = line.read(text) ? line.number("step") : std::nullopt;
    if (!number || rewinds.have_undone(line)) return true;
    const auto step = static_cast<int64_t>(*number);
    Values& values =
        by_step.try_emplace(step, Row{step, line.number("time").value_or(0)}).first->second.values;
    Values earlier;
    for (const auto& [name, value] : line.fields()) {
      if (value && !is_reserved(name) && std::ranges::count(values, name, &Values::value_type::first) == 0)
        earlier.emplace_back(name, *value);
    }
    values.insert(values.begin(), earlier.begin(), earlier.end());
    return true;
  });
  for (const Row& results : read_results(folder)) {
    Row& row = by_step.try_emplace(results.step, Row{results.step, results.time}).first->second;
    for (const auto& [name, value] : results.values) set_value(row.values, name, value);
  }
  std::vector<Row> rows;
  for (Row& row : std::views::values(by_step)) {
    if (!row.values.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

std::optional<double> steps_per_second(const store::RunFolder& folder) {
  struct Moment {
    double step;
    double time;
    std::optional<double> attempt;
  };
  const MetricsFile file(folder);
  MetricsLine line;
  std::vector<Moment> moments;
  file.backwards(file.size() - 8 * kMetricsTail, file.size(), [&](std::string_view text) {
    if (!line.read(text)) return true;
    const auto step = line.number("step");
    const auto time = line.number("time");
    if (!moments.empty() && line.number("attempt") != moments.front().attempt) return false;
    if (step && time && (moments.empty() || *step < moments.back().step))
      moments.push_back({*step, *time, line.number("attempt")});
    return true;
  });
  if (moments.size() < 2 || moments.front().time <= moments.back().time) return std::nullopt;
  return (moments.front().step - moments.back().step) / (moments.front().time - moments.back().time);
}

}  // namespace run::metrics
