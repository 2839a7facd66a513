#include "view/timeline.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace run::view {
namespace {

using store::Attempt;

bool is_under_way(const Attempt& attempt, const store::History& history, const TimelineFacts& facts) {
  return &attempt == history.current_attempt() && facts.state == store::State::kRunning && !attempt.outcome &&
         !attempt.verdict;
}

// Returns, for each attempt, the time up to which its training was kept. That is the time of the save from
// which later attempts resumed.
std::vector<double> kept_until(const store::History& history, const TimelineFacts& facts) {
  std::vector<double> times(history.attempts.size(), 0);
  int64_t kept_step = INT64_MAX;
  std::optional<double> file_time = facts.newest_file_time;
  for (size_t index = times.size(); index-- > 0;) {
    const Attempt& attempt = history.attempts[index];

    const bool finished =
        attempt.outcome == store::Outcome::kCompleted &&
        (index + 1 == times.size() || std::max(attempt.last_step, attempt.saved_step) <= kept_step);
    times[index] = file_time.value_or(0);
    for (const auto& [step, time] : attempt.saves) {
      if (step <= kept_step) times[index] = std::max(times[index], time);
    }
    if (is_under_way(attempt, history, facts) || finished ||
        (facts.has_unseen_checkpoints && attempt.saves.empty() && !file_time))
      times[index] = HUGE_VAL;
    if (attempt.asked_for_checkpoint) kept_step = std::min(kept_step, attempt.resumed_step.value_or(-1));
    if (attempt.resumed_file) file_time = std::min(attempt.resumed_file->time, file_time.value_or(HUGE_VAL));
  }
  return times;
}

double training_start(const Attempt& attempt, const TimelineFacts& facts) {
  double first = attempt.first_step_time.value_or(HUGE_VAL);
  if (const auto logged = facts.first_metric_times.find(attempt.number);
      logged != facts.first_metric_times.end())
    first = std::min(first, logged->second);
  if (first < HUGE_VAL || attempt.uses_client) return first;
  return attempt.began_time.value_or(HUGE_VAL);  // the program reports no steps
}

class TimelineMaker {
 public:
  TimelineMaker(const store::History& history, const TimelineFacts& facts)
      : history_(history), facts_(facts) {}

  Timeline make() {
    const std::vector<double> kept = kept_until(history_, facts_);
    for (size_t index = 0; index < kept.size(); ++index)
      add_attempt(history_.attempts[index], index > 0 ? &history_.attempts[index - 1] : nullptr, kept[index]);
    if (!history_.launches.empty() && is_waiting()) {
      skip_to(queued_since(history_.launch_number()));
      add(Use::kQueued, facts_.now, nullptr);
    }
    return std::move(timeline_);
  }

 private:
  // A job that is still running its set-up lines has no attempt yet.
  bool is_waiting() const {
    const Attempt* attempt = history_.current_attempt();
    const bool between_jobs = attempt == nullptr
                                  ? history_.current_launch() != nullptr && !history_.current_launch()->local
                                  : attempt->verdict && attempt->verdict->action == store::Action::kRequeue;
    return facts_.state == store::State::kPending || (facts_.state == store::State::kRunning && between_jobs);
  }

  // A follow-up job counts as queued from the end of the job before it.
  double queued_since(int number) const {
    double since = 0;
    for (const store::Launch& launch : history_.launches) {
      if (launch.number <= number && !launch.follows) since = launch.time;
    }
    return since;
  }

  void add_attempt(const Attempt& attempt, const Attempt* before, double kept) {
    const bool same_allocation = before != nullptr && before->verdict &&
                                 before->verdict->action == store::Action::kRestart &&
                                 before->shares_allocation(attempt) && before->launch == attempt.launch;
    if (!same_allocation) {
      const double start = attempt.since > 0 ? std::min(attempt.since, attempt.time) : attempt.time;
      const double since = queued_since(attempt.launch);
      skip_to(attempt.batch && since > 0 ? since : start);
      add(Use::kQueued, start, nullptr);
    }
    double end = is_under_way(attempt, history_, facts_) ? facts_.now : attempt.last_time;
    if (&attempt == history_.current_attempt() && !attempt.outcome)
      end = std::max(end, facts_.job_end.value_or(0));
    add(Use::kOverhead, std::min(training_start(attempt, facts_), end), &attempt);
    add(Use::kKept, std::min(kept, end), &attempt);
    // An attempt that trained no further after its last save has lost no step.
    const bool saved_all = attempt.saved_step && attempt.saved_step >= attempt.last_step &&
                           kept >= attempt.saves.back().second && (!attempt.fault || attempt.stop);
    add(saved_all ? Use::kOverhead : Use::kLost, end, &attempt);
  }

  void skip_to(double time) { cursor_ = std::max(cursor_, time); }

  void add(Use use, double end, const Attempt* attempt) {
    if (end <= cursor_) return;
    timeline_.spans.push_back(
        {use, cursor_, end, attempt != nullptr ? std::optional(attempt->number) : std::nullopt});
    if (attempt != nullptr)
      timeline_.gpu_seconds +=
          (end - cursor_) * static_cast<double>(attempt->gpus.value_or(facts_.gpus)) / attempt->side_by_side;
    cursor_ = end;
  }

  const store::History& history_;
  const TimelineFacts& facts_;
  Timeline timeline_;
  double cursor_ = 0;
};

}  // namespace

std::string name_of(Use use) {
  constexpr std::array kNames{"queued", "overhead", "kept", "lost"};
  return kNames.at(static_cast<size_t>(use));
}

double Timeline::seconds(Use use) const {
  double sum = 0;
  for (const Span& span : spans) sum += span.use == use ? span.end - span.start : 0;
  return sum;
}

Timeline timeline_of(const store::History& history, const TimelineFacts& facts) {
  return TimelineMaker(history, facts).make();
}

}  // namespace run::view
