#include "store/history.hpp"

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "base/env.hpp"
#include "base/process_tree.hpp"

namespace run::store {

std::string name_of(Outcome outcome) { return kOutcomeNames.at(static_cast<size_t>(outcome)); }
std::string name_of(State state) { return kStateNames.at(static_cast<size_t>(state)); }
std::string name_of(Action action) { return kActionNames.at(static_cast<size_t>(action)); }

Strings state_names() { return {kStateNames.begin(), kStateNames.end()}; }

Process Process::self() { return {host_name(), getpid(), process_stamp(getpid())}; }

bool Process::runs_here() const { return host == host_name() && process_stamp(pid) == stamp; }

std::optional<State> Attempt::final_state() const {
  if (outcome == Outcome::kCompleted) return State::kCompleted;
  if (verdict) return verdict->action == Action::kEnd ? std::optional(verdict->state) : std::nullopt;
  if (!outcome || supervised) return std::nullopt;
  if (outcome == Outcome::kFailed) return State::kFailed;
  return batch ? std::nullopt : std::optional(State::kStopped);  // Slurm may requeue a batch job
}

const Fault* Attempt::first_cause() const {
  // It takes a moment to recognise a stop, and Slurm's signals may kill a rank during that time.
  constexpr double kStopDelaySeconds = 1;
  const bool fault_first =
      fault &&
      (!stop || (fault->cause != cause::kInterrupted && fault->time + kStopDelaySeconds < stop->time) ||
       (fault->cause == cause::kNodeLost && has({cause::kRequeued, cause::kNodeLost}, stop->cause)));
  if (fault_first) return &*fault;
  return stop ? &*stop : nullptr;
}

const Fault* Attempt::failure() const {
  if (!fault || first_cause() != &*fault || needs_new_job_step) return nullptr;
  return has({cause::kInterrupted, cause::kController, cause::kPruned}, fault->cause) ? nullptr : &*fault;
}

bool Attempt::ended_by_user() const {
  return first_cause() != nullptr &&
         has({cause::kStopped, cause::kInterrupted, cause::kCancelled, cause::kPruned}, first_cause()->cause);
}

std::optional<int64_t> Attempt::start_step() const {
  if (resumed_step || !first_step) return resumed_step;
  return *first_step - 1;
}

double History::launch_time() const {
  if (const Launch* launch = users_launch()) return launch->time;
  if (!attempts.empty()) return attempts.back().time;  // under a launcher of the user's own
  return launches.empty() ? 0 : launches.back().time;
}

const Launch* History::current_launch() const {
  for (const Launch& launch : launches | std::views::reverse) {
    if (!launch.refused) return &launch;
  }
  return nullptr;
}

const Launch* History::users_launch() const {
  for (const Launch& launch : launches | std::views::reverse) {
    if (!launch.refused && !launch.follows) return &launch;
  }
  return nullptr;
}

const Attempt* History::current_attempt() const {
  if (attempts.empty() || attempts.back().launch < launch_number()) return nullptr;
  return &attempts.back();
}

const Attempt* History::last_troubled() const {
  const Attempt* lesser = nullptr;
  for (const Attempt& attempt : attempts | std::views::reverse) {
    if (attempt.first_cause() == nullptr || attempt.outcome == Outcome::kCompleted) continue;
    const bool is_part_of_recovery =
        &attempt != &attempts.back() &&
        (attempt.needs_new_job_step || attempt.first_cause()->cause == cause::kAllocation);
    if ((!attempt.ended_by_user() && !is_part_of_recovery) || attempt.overdue) return &attempt;
    if (lesser == nullptr) lesser = &attempt;
  }
  return lesser;
}

std::span<const Attempt> History::attempts_since_resume() const {
  const int first_launch = users_launch() != nullptr ? users_launch()->number : 0;
  size_t first = attempts.size();
  while (first > 0 && attempts[first - 1].launch >= first_launch &&
         (first == attempts.size() || !attempts[first - 1].final_state())) {
    --first;
  }
  return std::span(attempts).subspan(first);
}

std::vector<Fault> History::failures_since_resume() const {
  std::vector<Fault> failures;
  for (const Attempt& attempt : attempts_since_resume()) {
    if (const Fault* failure = attempt.failure()) failures.push_back(*failure);
  }
  return failures;
}

bool History::has_had_checkpoint_file() const {
  return std::ranges::any_of(
      attempts, [](const Attempt& attempt) { return attempt.resumed_file || attempt.progress.file_time; });
}

int64_t History::lost_steps() const {
  int64_t lost = 0;
  std::optional<int64_t> next_start;  // the start step of the next attempt that has one
  for (const Attempt& attempt : attempts | std::views::reverse) {
    std::optional<int64_t> kept = next_start;
    const bool over = attempt.outcome || &attempt != &attempts.back();
    if (!kept && over && attempt.asked_for_checkpoint)
      kept = attempt.saved_step ? attempt.saved_step : attempt.start_step();
    const auto reached = std::max(attempt.last_step, attempt.saved_step);
    if (kept && reached && attempt.outcome != Outcome::kCompleted)
      lost += std::max<int64_t>(0, *reached - *kept);
    if (attempt.start_step()) next_start = attempt.start_step();
  }
  return lost;
}

double History::seconds_used() const {
  double seconds = 0;
  for (const Attempt& attempt : attempts) seconds += std::max(0.0, attempt.last_time - attempt.time);
  return seconds;
}

std::optional<SaveSeconds> History::latest_save_seconds() const {
  for (const Attempt& attempt : attempts | std::views::reverse) {
    if (attempt.save_seconds) return attempt.save_seconds;
  }
  return std::nullopt;
}

std::optional<Request> request_for(const std::vector<Request>& requests, int launch,
                                   const std::optional<std::string>& job_id) {
  std::optional<Request> found;
  for (const Request& request : requests) {
    if (request.launch == launch && request.job_id == job_id && (!found || !found->cancel)) found = request;
  }
  return found;
}

}  // namespace run::store
