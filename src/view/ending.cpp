#include "view/ending.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "diagnose/faults.hpp"
#include "runs/checkpoints.hpp"
#include "view/checkpoints.hpp"
#include "view/listing.hpp"

namespace run::view {

namespace {

std::string resume_hint(const store::RunFolder& folder, const store::History& history) {
  const store::Launch* launch = history.current_launch();
  const store::Attempt* attempt = history.current_attempt();
  const bool in_job = attempt != nullptr ? attempt->job_id.has_value()
                                         : launch == nullptr || !launch->local || launch->job_id;
  const bool out_of_time = attempt != nullptr && attempt->stop && attempt->stop->cause == cause::kTotalTime;
  const char* where = in_job && launch != nullptr && launch->local ? " --here" : "";
  return fmt::format("to continue it: run resume {}{}{}", shell_quote(folder.dir.string()),
                     out_of_time ? " resources.total_time=MORE" : "", in_job ? where : " --local");
}

}  // namespace

std::string describe_checkpoint(const store::RunFolder& folder) {
  const runs::NewestCheckpoint newest = runs::newest_checkpoint(folder, store::read_history(folder));
  if (newest.path) return "its newest checkpoint is " + *newest.path;
  if (!newest.error.empty()) return "its checkpoints cannot be read: " + newest.error;
  return runs::pattern_of(folder) ? "nothing matches its recovery.checkpoint_glob"
                                  : "it has no checkpoint that run knows of";
}

std::string quoted_log(const Fault& fault) {
  return fault.log_tail.empty() ? "" : "\n  | " + replace_all(fault.log_tail, "\n", "\n  | ");
}

int report_ending(const store::RunFolder& folder, const std::string& otherwise,
                  std::optional<int> shown_rank) {
  const store::History history = store::read_history(folder);
  const store::Attempt* attempt = history.current_attempt();
  const store::Attempt last = attempt != nullptr ? *attempt : store::Attempt{};
  const auto state = last.final_state();
  if (state == store::State::kCompleted) {
    if (const auto step = diverged_step(history)) warn("{}", diagnose::divergence_at(*step).detail);
    note("completed: {}", folder.dir.string());
    return 0;
  }
  if (state == store::State::kPruned && last.verdict) {
    note("pruned: {}: {}", folder.label(), last.verdict->reason);
    return 0;
  }
  const bool failed =
      state ? state == store::State::kFailed
            : last.fault && !last.verdict && last.outcome != store::Outcome::kInterrupted && !last.stop;
  if (!failed) {
    const std::string log = is_file(folder.job_log()) ? "\n  log: " + folder.job_log().string() : "";
    return report(Error(fmt::format("{} did not finish: {}; {}{}", folder.label(),
                                    state && last.verdict ? last.verdict->reason : otherwise,
                                    describe_checkpoint(folder), log),
                        resume_hint(folder, history)));
  }
  const Fault fault = last.first_cause() != nullptr ? *last.first_cause() : Fault{.detail = last.detail};
  std::string text = fmt::format("{} failed: {}", folder.label(), fault.detail);
  const bool seen = shown_rank && (fault.rank == shown_rank || fault.log == folder.job_log().filename());
  if (!seen) text += quoted_log(fault);
  if (last.verdict && fault.cause != cause::kSetup) text += "\n  " + last.verdict->reason;
  const fs::path log = fault.log_tail.empty() ? folder.job_log() : folder.logs() / fault.log;
  return report(Error(printable(text + "\n  log: " + log.string()), fault.hint));
}

int report_sweep_ending(const store::Sweep& sweep, const runs::Runs& points) {
  constexpr int kShown = 5;
  std::string text = fmt::format("{} has ended: {}", sweep.label(), states_of(points));
  int unfinished = 0;
  bool only_failed = true;
  for (const runs::Run& point : points) {
    if (store::is_success(point.status.state)) continue;
    only_failed = only_failed && point.status.state == store::State::kFailed;
    if (++unfinished <= kShown)
      text += fmt::format("\n  {}: {}", point.folder.dir.filename().string(), explain_state(point));
  }
  if (unfinished == 0) {
    note("{}; `run status {}` ranks them", text, shell_quote(sweep.label()));
    return 0;
  }
  const store::Launch* launch = points.front().history.current_launch();
  const char* where = launch == nullptr || !launch->local ? "" : launch->job_id ? " --here" : " --local";
  return report(Error(text, fmt::format("to continue them: run resume {}{}{}", shell_quote(sweep.label()),
                                        only_failed ? " --failed" : "", where)));
}

}  // namespace run::view
