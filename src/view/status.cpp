#include "view/status.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "base/units.hpp"
#include "config/toml.hpp"
#include "runs/checkpoints.hpp"
#include "slurm/reasons.hpp"
#include "store/evaluations.hpp"
#include "store/identity.hpp"
#include "store/run_info.hpp"
#include "view/chart.hpp"
#include "view/checkpoints.hpp"
#include "view/resource_use.hpp"
#include "view/time_use.hpp"

namespace run::view {
namespace {

using store::State;

constexpr size_t kLabelWidth = 12;

struct Pace {
  std::optional<double> steps_per_second;
  std::optional<double> seconds_left;  // the estimated training time that is left
  std::optional<double> expected_start;
};

Pace pace_of(const Summary& summary) {
  const auto& [folder, history, status] = *summary.run;
  Pace pace{metrics::steps_per_second(folder)};
  const store::Attempt* attempt = history.current_attempt();
  if (!pace.steps_per_second && attempt != nullptr && attempt->first_step && attempt->last_step &&
      attempt->began_time && attempt->last_step > attempt->first_step &&
      attempt->last_time > *attempt->began_time) {
    pace.steps_per_second = static_cast<double>(*attempt->last_step - *attempt->first_step) /
                            (attempt->last_time - *attempt->began_time);
  }
  if (!status.has_ended() && pace.steps_per_second && summary.step && summary.progress &&
      *summary.progress > 0)
    pace.seconds_left =
        static_cast<double>(*summary.step) * (1 / *summary.progress - 1) / *pace.steps_per_second;
  if (status.in_slurm.name == "PENDING" && status.in_slurm.start_time)
    pace.expected_start = static_cast<double>(*status.in_slurm.start_time);
  return pace;
}

std::string describe_job(const runs::Status& status) {
  if (!status.job) return "";
  const slurm::JobState& job = status.in_slurm;
  if (!job.is_running()) return status.job->id;
  const std::string limit =
      job.end_time ? ", its time is up in " + brief_time(static_cast<double>(*job.end_time) - epoch_seconds())
                   : "";
  return fmt::format("{} on {}{}", status.job->id, job.nodes, limit);
}

std::string describe_start(const Summary& summary, const Pace& pace) {
  if (summary.run->status.in_slurm.name != "PENDING") return "";
  const store::History& history = summary.run->history;
  const double since =
      std::max(history.launch_time(), history.attempts.empty() ? 0 : history.attempts.back().last_time);
  const std::string waited = "; it has waited " + brief_time(epoch_seconds() - since);
  if (!pace.expected_start) return "Slurm gives no estimate" + waited;
  return fmt::format("expected at {}, in {}{}", format_time(*pace.expected_start),
                     brief_time(*pace.expected_start - epoch_seconds()), waited);
}

std::string describe_speed(const Summary& summary, const Pace& pace) {
  Strings parts;
  if (const auto rate = pace.steps_per_second)
    parts.push_back(*rate >= 1 ? fmt::format("{:.1f} steps/s", *rate)
                               : fmt::format("{:.1f} s/step", 1 / *rate));
  for (const char* unit : {"samples", "tokens"}) {
    if (const auto rate = summary.metric(unit + std::string("_per_second")))
      parts.push_back(fmt::format("{:.0f} {}/s", *rate, unit));
  }
  const double silence = epoch_seconds() - summary.metric("time").value_or(HUGE_VAL);
  if (summary.state() == State::kRunning && silence >= 60)
    parts.push_back("last logged " + brief_time(silence) + " ago");
  return join(parts, ", ");
}

// A line is broken only between two metrics.
Strings describe_metrics(const Json& metrics, size_t width) {
  Strings lines;
  for (const auto& [name, value] : metrics.items()) {
    if (has({"step", "time", "attempt", "step_seconds", "samples_per_second"}, name)) continue;
    const std::string part =
        clip(one_line(name) + " " + (value.is_null() ? "nan" : brief_value(value)), width);
    if (lines.empty() || width_of(lines.back()) + 2 + width_of(part) > width) {
      lines.push_back(part);
    } else {
      lines.back() += "  " + part;
    }
  }
  return lines;
}

std::string describe_saved(const runs::Run& run) {
  const runs::NewestCheckpoint newest = runs::newest_checkpoint(run.folder, run.history);
  const auto& name = newest.path;
  if (!newest.error.empty()) return "unknown: " + newest.error;
  if (!name)
    return runs::pattern_of(run.folder)
               ? "none: nothing matches recovery.checkpoint_glob, or only what is cut short"
               : "none";
  std::error_code error;
  const std::chrono::duration<double> age =
      fs::file_time_type::clock::now() - fs::last_write_time(run.folder.dir / *name, error);
  return error ? *name : fmt::format("{}, {} ago", *name, brief_time(age.count()));
}

// Picks the loss, under any of its usual names, or else the first metric.
const metrics::Curve* curve_to_show(const std::vector<metrics::Curve>& curves) {
  const auto priority = [](const metrics::Curve& curve) {
    return std::tuple(curve.points.size() > 1, curve.name == "loss", contains(curve.name, "loss"),
                      contains(curve.name, "train"));
  };
  return curves.empty() ? nullptr : &*std::ranges::max_element(curves, {}, priority);
}

// The usual history has only each attempt's first and last save, which is enough unless the run has gone
// back.
TimeUse read_time_use(const runs::Run& run, const Json& settings) {
  std::set<int64_t> known;
  bool has_gone_back = false;
  for (const store::Attempt& attempt : run.history.attempts) {
    has_gone_back |= attempt.resumed_step && !known.contains(*attempt.resumed_step);
    for (const auto& [step, time] : attempt.saves) known.insert(step);
  }
  const store::History history =
      has_gone_back ? store::read_history(run.folder, store::Depth::kEverySave) : run.history;
  return time_use_of(history, timeline_of(history, timeline_facts(run, settings)));
}

class Rows {
 public:
  explicit Rows(const Style& style) : style_(style) {}

  size_t room() const { return std::max<size_t>(style_.width.value_or(80), kLabelWidth + 4) - kLabelWidth; }

  void add_painted(const std::string& label, const Strings& lines) {
    for (const std::string& line : lines) {
      const std::string shown = &line == &lines.front() ? clip(label, kLabelWidth - 1) : "";
      lines_.push_back(style_.paint(shown, Colour::kFaint) + std::string(kLabelWidth - width_of(shown), ' ') +
                       line);
    }
  }

  // `prefix` is already coloured, and goes before the text.
  void add(const std::string& label, const std::string& text, const std::string& prefix = "") {
    if (text.empty() && prefix.empty()) return;
    const std::string line = prefix + one_line(text);
    add_painted(label, style_.width ? wrap(line, room()) : Strings{line});
  }

  Strings take() { return std::move(lines_); }

 private:
  const Style& style_;
  Strings lines_;
};

void add_progress_row(Rows& rows, const Summary& summary, const Pace& pace, const Style& style) {
  if (!summary.progress) return;
  const std::string text =
      fmt::format(" {:.0f}%{}", std::floor(100 * *summary.progress),
                  pace.seconds_left ? ", " + brief_time(*pace.seconds_left) + " left" : "");
  rows.add("progress", text,
           style.bar(*summary.progress, std::min(rows.room(), std::clamp<size_t>(rows.room(), 28, 60) - 20)));
}

std::optional<ResourceUse> read_resource_use(const runs::Run& run, const Json& settings) {
  return ResourceUse::of(store::read_usage(run.folder, run.history), settings, run.status.has_ended());
}

std::optional<store::Parent> parent_of(const store::RunFolder& folder) try {
  return store::read_info(folder).parent;
} catch (const Error&) {
  return std::nullopt;
}

std::optional<int> fewer_nodes_of(const store::History& history) {
  return history.current_attempt() != nullptr ? history.current_attempt()->fewer_nodes : std::nullopt;
}

void add_origin_rows(Rows& rows, const Summary& summary) {
  rows.add("tags", join(summary.tags, ", "));
  const auto parent = parent_of(summary.run->folder);
  if (!parent) return;
  rows.add(
      parent->evaluation ? "evaluates" : "forked from",
      store::RunFolder{parent->dir}.label() + (parent->checkpoint.empty() ? "" : ", " + parent->checkpoint));
}

Json evaluations_json(const store::RunFolder& folder) {
  Json list = Json::array();
  for (const store::Evaluation& one : store::list_evaluations(folder)) {
    std::error_code no_link;
    const fs::path run = fs::read_symlink(one.run_link(), no_link);
    list.push_back({{"step", one.step},
                    {"run_dir", no_link ? Json() : Json(run)},
                    {"has_results", is_file(one.results())}});
  }
  return list;
}

std::string describe_evaluations(const Json& evaluations) {
  if (evaluations.empty()) return "";
  const auto count = [&](const auto& holds) { return std::ranges::count_if(evaluations, holds); };
  const auto due =
      count([](const Json& one) { return one.at("run_dir").is_null() && one.at("has_results") == false; });
  const Json& newest = evaluations.back().at("run_dir");
  return fmt::format("{} of {} with results{}{}",
                     count([](const Json& one) { return one.at("has_results") == true; }), evaluations.size(),
                     newest.is_null() || !is_dir(newest.get<std::string>())
                         ? ""
                         : "; the newest is " + store::RunFolder{newest.get<std::string>()}.label(),
                     due == 0 ? "" : fmt::format("; {} not yet submitted, which `run evaluate` does", due));
}

void add_warning_rows(Rows& rows, const store::History& history) {
  constexpr size_t kShown = 3;
  const store::Attempt* attempt = history.current_attempt();
  if (attempt == nullptr) return;
  Strings slow;
  std::ranges::transform(attempt->slow_ranks, std::back_inserter(slow), &Fault::detail);
  rows.add("slow", abridge(slow, kShown, "; "));
  if (!slow.empty()) rows.add("hint", attempt->slow_ranks.front().hint);
  if (attempt->gpu_warning && !attempt->fault) rows.add("GPU fault", attempt->gpu_warning->detail);
}

}  // namespace

Strings render_status(const Summary& summary, const Style& style, size_t chart_height,
                      const std::string& ranks_now) {
  const auto& [folder, history, status] = *summary.run;
  const Pace pace = pace_of(summary);
  const std::string explanation = explain_state(*summary.run);
  Rows rows(style);
  rows.add_painted("run", {one_line(folder.dir.string())});
  rows.add(
      "state",
      (status.check_error.empty() ? "" : " (unchecked)") + (explanation.empty() ? "" : ": " + explanation),
      style.paint(name_of(status.state), colour_of(status.state)));
  if (status.in_slurm.name == "PENDING") {
    const slurm::Explanation reason = slurm::explain_reason(status.in_slurm.reason);
    rows.add("start", reason.is_unschedulable ? "never, as it is" : describe_start(summary, pace));
    rows.add("hint", reason.remedy);
    if (const store::Launch* launch = history.current_launch();
        launch != nullptr && !launch->avoided.empty()) {
      rows.add(
          "avoids",
          fmt::format("{}; to allow them, stop the run, and resume it with recovery.avoid_bad_nodes=false",
                      abridge(launch->avoided, 5)));
    }
  }
  add_origin_rows(rows, summary);
  rows.add("job", describe_job(status));
  if (const auto nodes = fewer_nodes_of(history))
    rows.add("size", count_of(*nodes, "node") + ", which is less than resources.nodes");
  add_progress_row(rows, summary, pace, style);
  if (summary.step)
    rows.add("step", std::to_string(*summary.step) +
                         (summary.last_step ? fmt::format(" of {}", *summary.last_step) : ""));
  rows.add("speed", describe_speed(summary, pace));
  rows.add("per rank", ranks_now);
  add_warning_rows(rows, history);
  const metrics::Curves curves =
      chart_height > 0 ? metrics::sample_curves(folder, 2 * rows.room()) : metrics::Curves();
  if (const metrics::Curve* curve = curve_to_show(curves.curves))
    rows.add_painted(one_line(curve->name),
                     render_chart(*curve, std::min<size_t>(rows.room(), 100), chart_height, style));
  rows.add_painted("metrics", describe_metrics(summary.metrics, style.width ? rows.room() : SIZE_MAX));
  rows.add("checkpoint", describe_saved(*summary.run));
  const Strings fall_backs = describe_fall_backs(history);
  for (const std::string& line : fall_backs) rows.add(&line == &fall_backs.front() ? "fall-back" : "", line);
  rows.add("evaluations", describe_evaluations(evaluations_json(folder)));
  rows.add("attempts", std::to_string(history.attempts.size()));
  if (summary.step) rows.add("lost steps", std::to_string(history.lost_steps()));
  const Json settings = config::read_unchecked(folder.config());
  const TimeUse time = read_time_use(*summary.run, settings);
  rows.add("time", describe(time));
  rows.add("advice", advice_on(time, history, settings));
  // A line of what the ranks use now takes the place of these.
  if (const auto use = ranks_now.empty() ? read_resource_use(*summary.run, settings) : std::nullopt) {
    rows.add("nodes", use->describe_memory() + "; " + use->describe_cpus());
    rows.add("GPUs", use->describe_gpus());
    for (const std::string& line : use->advice()) rows.add("advice", line);
  }
  if (const store::Attempt* attempt = history.last_troubled();
      attempt != nullptr && !attempt->ended_by_user())
    rows.add(
        attempt->was_stopped_in_order() ? "last stop" : "last fault",
        fmt::format("attempt {}: {} (`run why` has more)", attempt->number, attempt->first_cause()->detail));
  return rows.take();
}

Json status_json(const Summary& summary) {
  const Pace pace = pace_of(summary);
  Json json = summary_json(summary);
  const runs::NewestCheckpoint newest = runs::newest_checkpoint(summary.run->folder, summary.run->history);
  json.update(fall_backs_json(summary.run->history));
  const Json settings = config::read_unchecked(summary.run->folder.config());
  json.update(time_json(read_time_use(*summary.run, settings), summary.run->history, settings));
  json.update(usage_json(read_resource_use(*summary.run, settings)));
  json["slow_ranks"] = Json::array();
  if (const store::Attempt* attempt = summary.run->history.current_attempt()) {
    for (const Fault& slow : attempt->slow_ranks) json["slow_ranks"].push_back(slow.rank.value_or(0));
  }
  json["breakpoint_ranks"] = ranks_at_breakpoints(*summary.run);
  json.update({{"run_id", or_null(store::find_run_id(summary.run->folder))},
               {"parent", or_null(parent_of(summary.run->folder))},
               {"evaluations", evaluations_json(summary.run->folder)},
               {"fewer_nodes", or_null(fewer_nodes_of(summary.run->history))},
               {"checkpoint_step", or_null(newest.step)},
               {"checkpoint", or_null(newest.path)},
               {"steps_per_second", or_null(pace.steps_per_second)},
               {"seconds_left", or_null(pace.seconds_left)},
               {"expected_start", or_null(pace.expected_start)}});
  return json;
}

}  // namespace run::view
