#include "view/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/parallel.hpp"
#include "base/version.hpp"
#include "config/toml.hpp"
#include "metrics/readers.hpp"
#include "plan/template.hpp"
#include "templates/report.css.hpp"
#include "templates/report.html.hpp"
#include "templates/report.js.hpp"
#include "view/leaderboard.hpp"
#include "view/logs.hpp"
#include "view/resource_use.hpp"
#include "view/secrets.hpp"
#include "view/summary.hpp"
#include "view/time_use.hpp"

namespace run::view {
namespace {

// Six digits are more than a chart can show, and take a third of the bytes of a full double.
double rounded(double value) { return std::strtod(fmt::format("{:.6g}", value).c_str(), nullptr); }

Json curves_json(const std::vector<metrics::Curve>& curves) {
  Json list = Json::array();
  for (const metrics::Curve& curve : curves) {
    Json points = Json::array();
    for (const auto& [step, value, low, high] : curve.points) {
      if (!std::isfinite(value)) continue;
      points.push_back(low == high ? Json{step, rounded(value)}
                                   : Json{step, rounded(value), rounded(low), rounded(high)});
    }
    list.push_back(
        {{"name", curve.name}, {"last", curve.last}, {"not_finite", curve.not_finite}, {"points", points}});
  }
  return list;
}

Json faults_json(const runs::Run& run) {
  Json faults = Json::array();
  for (const store::Attempt& attempt : run.history.attempts) {
    const Fault* cause = attempt.first_cause();
    if (cause == nullptr || cause->cause == cause::kPruned || attempt.outcome == store::Outcome::kCompleted)
      continue;
    faults.push_back({{"time", cause->time > 0 ? cause->time : attempt.last_time},
                      {"attempt", attempt.number},
                      {"cause", cause->cause},
                      {"step", or_null(cause->step ? cause->step : attempt.last_step)},
                      {"detail", printable(cause->detail)},
                      {"hint", cause->hint},
                      {"log_tail", printable(cause->log_tail)}});
  }
  return faults;
}

// Only the report of a single run has the samples themselves.
Json resources_json(const runs::Run& run, const Json& settings, bool has_samples) {
  constexpr size_t kMostSamples = 400;
  const std::vector<store::Usage> all = store::read_usage(run.folder, run.history);
  Json json = usage_json(ResourceUse::of(all, settings, run.status.has_ended()));
  json["usage_samples"] = json["slow"] = Json::array();
  const size_t together = (all.size() / kMostSamples) + 1;
  for (size_t first = 0; has_samples && first < all.size(); first += together) {
    store::Usage joined;
    for (size_t i = first; i < std::min(all.size(), first + together); ++i) joined.add(all[i]);
    json["usage_samples"]
        .emplace_back(store::fields_of(joined))
        .update({{"time", joined.time}, {"attempt", joined.attempt}});
  }
  if (const store::Attempt* attempt = run.history.current_attempt()) {
    for (const Fault& slow : attempt->slow_ranks) json["slow"].push_back(slow.detail);
  }
  return json;
}

Json run_json(const Summary& summary, size_t points, size_t log_lines) {
  const runs::Run& run = *summary.run;
  const Json settings = config::read_unchecked(run.folder.config());
  metrics::Curves curves = metrics::read_curves(run.folder, points);
  TimelineFacts facts = timeline_facts(run, settings);
  facts.first_metric_times = std::move(curves.first_times);
  const Timeline timeline = timeline_of(run.history, facts);
  Json spans = Json::array();
  for (const Span& span : timeline.spans)
    spans.push_back({{"use", name_of(span.use)},
                     {"start", span.start},
                     {"end", span.end},
                     {"attempt", or_null(span.attempt)}});
  Json seconds{{"allocated", timeline.allocated()}};
  for (const Use use : {Use::kQueued, Use::kOverhead, Use::kKept, Use::kLost})
    seconds[name_of(use)] = timeline.seconds(use);
  // The spans of training include its pauses for saves, which are not kept progress.
  const TimeUse time = time_use_of(run.history, timeline);
  seconds.update({{"kept", time.kept}, {"overhead", time.startup + time.saves}});
  Json json = summary_json(summary);
  json.update(time_json(time, run.history, settings));
  json.update(resources_json(run, settings, /*has_samples=*/log_lines > 0));
  json.update({{"seconds", seconds},
               {"gpu_hours", timeline.gpu_seconds / 3600},
               {"spans", spans},
               {"faults", faults_json(run)},
               {"curves", curves_json(curves.curves)},
               {"settings", without_secrets(settings)},
               {"params", without_secrets(summary.params)},
               {"log_tail", join(log_tail(run.folder.rank_log(0), log_lines), "\n")}});
  return json;
}

// Removes the settings that all runs share from each run, and returns them.
Json take_common_settings(std::vector<Json>& runs) {
  Json common = runs.empty() ? Json::object() : runs.front()["settings"];
  for (Json& run : runs) {
    for (auto item = common.begin(); item != common.end();)
      item = run["settings"].value(item.key(), Json()) == *item ? std::next(item) : common.erase(item);
  }
  for (Json& run : runs) {
    for (const auto& item : common.items()) run["settings"].erase(item.key());
  }
  return common;
}

}  // namespace

Json report_data(const std::vector<store::Target>& targets, const std::string& metric, const Env& env) {
  constexpr int kReportFormat = 1;
  const store::Sweep sweep = targets.front().sweep.value_or(store::Sweep{});
  RankOptions rules = RankOptions::of(sweep, metric);
  if (targets.size() > 1) rules.average_over.clear();
  const runs::Runs runs = runs::current_status(store::runs_of(targets), env, store::Depth::kEverySave);
  std::vector<Summary> summaries = summarise(runs, {sweep.keys, rules.metric, /*validation=*/true});
  const Ranking ranking = rank(summaries, rules);
  const std::string title = targets.size() == 1 ? targets.front().label() : count_of(std::ssize(runs), "run");

  const size_t points = std::clamp<size_t>(16'000 / std::max<size_t>(runs.size(), 1), 32, 1000);
  std::vector<Json> list(runs.size());
  for_each_index(runs.size(), [&](size_t index) {
    list[index] = run_json(summaries[index], points, runs.size() == 1 ? 40 : 0);
  });
  const Json common = take_common_settings(list);
  return {{"format", kReportFormat},
          {"version", kVersion},
          {"title", title},
          {"time", epoch_seconds()},
          {"metric", ranking.metric},
          {"higher_is_better", ranking.higher_is_better},
          {"rank_by", ranking.by_best ? "best" : "last"},
          {"swept_keys", sweep.keys},
          {"groups", groups_json(summaries, ranking)},
          {"settings", common},
          {"runs", list}};
}

std::string render_report(const Json& data) {
  // Every < is escaped, so that no text in the data can close the script element.
  return plan::fill(templates::report_html, {{"style", std::string(templates::report_css)},
                                             {"data", replace_all(to_line(data), "<", "\\u003c")},
                                             {"script", std::string(templates::report_js)}});
}

}  // namespace run::view
