#include "view/waiting.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "view/ending.hpp"
#include "view/listing.hpp"

namespace run::view {

ProgressNotes::ProgressNotes(const store::Target& target) : is_sweep_(target.sweep.has_value()) {
  if (!is_sweep_) told_ = std::max(0, store::read_history(target.runs.front()).next_attempt() - 1);
}

void ProgressNotes::operator()(const runs::Runs& runs) {
  std::string news = is_sweep_ ? "points that have yet to end: " + states_of(runs) : news_of(runs.front());
  for (const std::string& check_error : runs::check_errors_of(runs))
    news = "still waiting, although its state cannot be checked: " + check_error;
  if (std::exchange(said_, news) != news) note("{}", news);
}

std::string ProgressNotes::news_of(const runs::Run& run) {
  const auto& [folder, history, status] = run;
  for (const store::Attempt& attempt : history.attempts_since_resume()) {
    const Fault* cause = attempt.first_cause();
    const bool goes_on = attempt.verdict || attempt.number + 1 < history.next_attempt();
    if (attempt.number < told_ || !goes_on || cause == nullptr) continue;
    told_ = attempt.number + 1;
    note("attempt {} ended: {}", attempt.number, cause->detail);
  }
  const std::string why = explain_state(run);
  return fmt::format("{} is {}{}", status.job ? "job " + status.job->id : "the run", name_of(status.state),
                     why.empty() ? "" : ": " + why);
}

int wait_for_target(const store::Target& target, const Env& env, const Signals& signals, LogReader* logs) {
  runs::Observer observer{ProgressNotes(target)};
  if (logs != nullptr) observer.on_tick = [&] { return logs->catch_up(/*last=*/false); };
  const auto ended = runs::await_end(target.runs, env, signals, observer);
  if (!ended) {
    note("no longer waiting; the {} goes on, and `run stop {}` or scancel ends it",
         target.sweep ? "sweep" : "run", shell_quote(target.label()));
    return kExitInterrupted;
  }
  if (logs != nullptr) logs->catch_up(/*last=*/true);
  if (target.sweep) return report_sweep_ending(*target.sweep, *ended);
  return report_ending(target.runs.front(), ended->front().status.reason, std::nullopt);
}

}  // namespace run::view
