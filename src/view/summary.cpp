#include "view/summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/parallel.hpp"
#include "config/toml.hpp"
#include "diagnose/collectives.hpp"
#include "diagnose/faults.hpp"
#include "metrics/readers.hpp"
#include "slurm/reasons.hpp"
#include "store/tags.hpp"
#include "view/checkpoints.hpp"

namespace run::view {
namespace {

std::optional<int64_t> latest_step(const store::History& history, const Json& metrics) {
  const bool has_step = metrics.value("step", Json()).is_number_integer();
  const auto logged = has_step ? find_field<int64_t>(metrics, "step") : std::nullopt;
  for (const store::Attempt& attempt : history.attempts | std::views::reverse) {
    const bool logged_by_it = metrics.value("attempt", Json()) == attempt.number;
    if (const auto step =
            std::max({attempt.last_step, attempt.saved_step, logged_by_it ? logged : std::nullopt}))
      return step;
  }
  return logged;
}

// Returns the last step that the program has announced since the run was last submitted or resumed. Earlier
// announcements do not count, since a resume may have changed the number of steps.
std::optional<int64_t> planned_last_step(const store::History& history) {
  if (history.current_attempt() == nullptr) return std::nullopt;
  for (const store::Attempt& attempt : history.attempts_since_resume() | std::views::reverse) {
    if (attempt.planned_last_step) return attempt.planned_last_step;
  }
  return std::nullopt;
}

// The config is read only if the program has not announced its last step, since `run ls` may list thousands
// of runs.
void add_progress(Summary& summary) {
  const auto planned = planned_last_step(summary.run->history);
  const Json config = planned ? Json::object() : config::read_unchecked(summary.run->folder.config());
  summary.last_step =
      planned ? planned : config::last_step([&](const char* key) { return config.value(key, Json()); });
  if (summary.step && summary.last_step)
    summary.progress = static_cast<double>(*summary.step) / static_cast<double>(*summary.last_step);
  const Json epochs = config.value("train.epochs", Json());
  const double epoch = summary.metric("epoch").value_or(0);
  if (epochs.is_number() && epoch / epochs.get<double>() > summary.progress.value_or(0)) {
    summary.progress = epoch / epochs.get<double>();
    summary.last_step.reset();
  }
  // A program may count its steps from 0, or exit well before its last one.
  const bool has_ended_early = summary.step && summary.last_step && *summary.step + 1 < *summary.last_step;
  if (summary.progress && summary.state() == store::State::kCompleted && !has_ended_early)
    summary.progress = 1;
  if (summary.progress) summary.progress = std::clamp(*summary.progress, 0.0, 1.0);
}

Summary summary_of(const runs::Run& run, const SummaryOptions& options) {
  Summary summary{&run, run.folder.label()};
  using Search = std::pair<Strings, off_t>;
  const auto [wanted, reach] = !options.metric.empty() ? Search{{options.metric}, INT64_MAX}
                               : options.validation    ? Search{{"loss", "val_loss"}, 2 << 20}
                                                       : Search{{"loss"}, 64 << 10};
  summary.metrics = metrics::latest_metrics(run.folder, wanted, reach, options.all_metrics);
  summary.step = latest_step(run.history, summary.metrics);
  summary.score = summary.metric("loss");
  summary.tags = store::tags_of(run.folder);
  if (options.disk_use) summary.disk_use.emplace().add(run.folder.dir);
  add_progress(summary);
  if (options.keys.empty()) return summary;
  const Json config = config::read_unchecked(run.folder.config());
  for (const std::string& key : options.keys) summary.params[key] = config.value(key, Json());
  return summary;
}

std::string explain_wait(const runs::Run& run) {
  const store::Launch* launch = run.history.current_launch();
  const std::string& reason = run.status.in_slurm.reason;
  if (reason == "Dependency" && launch != nullptr && !launch->after.empty()) {
    const store::RunFolder first{launch->after.front()};
    return fmt::format("it waits for {}{} to complete", first.label(),
                       launch->after.size() > 1 ? fmt::format(" and {} more", launch->after.size() - 1) : "");
  }
  if (reason == "Dependency" && run.folder.is_point() && run.history.attempts.empty())
    return "it waits for earlier points of its sweep, or for another job (Dependency)";
  const std::string words = slurm::explain_reason(reason).words;
  return reason == "None" ? words : fmt::format("{} ({})", words, reason);
}

std::string explain_status(const runs::Run& run) {
  const runs::Status& status = run.status;
  const store::Attempt* attempt = run.history.current_attempt();
  if (status.state == store::State::kCompleted) return "";
  if (status.in_slurm.name == "PENDING") return explain_wait(run);
  if (status.in_slurm.name == "SUSPENDED") return "Slurm has suspended it";
  if (const std::vector<int> ranks = ranks_at_breakpoints(run); !ranks.empty()) {
    return fmt::format("{} wait{} at a breakpoint in {}; `run debug` attaches", diagnose::name_ranks(ranks),
                       ranks.size() == 1 ? "s" : "", attempt->breakpoints.begin()->second);
  }
  if (status.state != store::State::kFailed) return status.reason;
  if (status.vanished && status.job && status.batch && status.in_slurm.name.empty())
    return status.reason + ": Slurm has forgotten it, and the run recorded no end";
  const Fault* fault = attempt != nullptr && !status.vanished ? attempt->first_cause() : nullptr;
  return fault != nullptr && fault->detail != status.reason ? fault->detail + "; " + status.reason
                                                            : status.reason;
}

}  // namespace

std::optional<double> Summary::metric(const std::string& name) const {
  const auto found = metrics.find(name);
  if (found == metrics.end() || !(found->is_number() || found->is_null())) return std::nullopt;
  return found->is_null() ? std::nan("") : found->get<double>();
}

std::vector<Summary> summarise(const runs::Runs& runs, const SummaryOptions& options) {
  std::vector<Summary> summaries(runs.size());
  for_each_index(runs.size(), [&](size_t index) { summaries[index] = summary_of(runs[index], options); });
  return summaries;
}

std::vector<int> ranks_at_breakpoints(const runs::Run& run) {
  const store::Attempt* attempt = run.history.current_attempt();
  if (run.status.state != store::State::kRunning || attempt == nullptr || attempt->outcome) return {};
  const auto ranks = std::views::keys(attempt->breakpoints);
  return {ranks.begin(), ranks.end()};
}

std::string explain_state(const runs::Run& run) {
  std::string text = explain_status(run);
  const auto step = diverged_step(run.history);
  if (!step) return text;
  const std::string diverged = diagnose::divergence_at(*step).detail;
  return text.starts_with(diverged) ? text : diverged + (text.empty() ? "" : "; " + text);
}

Json summary_json(const Summary& summary) {
  const auto& [folder, history, status] = *summary.run;
  return {{"run_dir", folder.dir.string()},
          {"name", summary.label},
          {"state", name_of(status.state)},
          {"reason", status.reason},
          {"explanation", explain_state(*summary.run)},
          {"checked", status.check_error.empty()},
          {"job_id", status.job ? Json(status.job->id) : Json()},
          {"submitted", history.launch_time()},
          {"attempts", history.attempts.size()},
          {"step", or_null(summary.step)},
          {"last_step", or_null(summary.last_step)},
          {"progress", or_null(summary.progress)},
          {"lost_steps", history.lost_steps()},
          {"tags", summary.tags},
          {"disk_bytes", summary.disk_use ? Json(summary.disk_use->bytes()) : Json()},
          {"score", or_null(summary.score)},
          {"metrics", summary.metrics},
          {"params", summary.params.is_null() ? Json::object() : summary.params}};
}

}  // namespace run::view
