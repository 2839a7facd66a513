#include "supervisor/shared_job.hpp"

#include "base/error.hpp"
#include "base/signals.hpp"
#include "runs/stop.hpp"
#include "supervisor/lost_nodes.hpp"
#include "supervisor/requeue.hpp"

namespace run::supervisor {
namespace {

bool is_asked_to_end(const store::History& history) {
  return std::ranges::count(history.requests, history.launch_number(), &store::Request::launch) > 0;
}

std::optional<store::State> final_state_of(const store::History& history) {
  const store::Attempt* attempt = history.current_attempt();
  return attempt != nullptr ? attempt->final_state() : std::nullopt;
}

bool has_attempt_in(const store::History& history, const store::Allocation& allocation) {
  const store::Attempt* last = history.current_attempt();
  return last != nullptr && last->job_id == allocation.job_id && last->life == allocation.life;
}

}  // namespace

bool is_unfinished(const store::History& history) {
  return !final_state_of(history) && !is_asked_to_end(history);
}

void SharedJob::on_signal(int signal) {
  has_requests_ |= signal == runs::kLookForRequests;
  if (signal == runs::kLookForRequests) return;
  if (Signals::is_warning(signal)) {
    evidence_.warned = true;
  } else {
    evidence_.signal = signal;
  }
  for (const auto& point : slots_) {
    if (point) points_.signal(*point, signal);
  }
}

void SharedJob::on_exit(size_t point) {
  states_.at(point) = PointState::kExited;
  std::ranges::replace(slots_, std::optional(point), std::optional<size_t>());
}

std::optional<int> SharedJob::advance() {
  if (has_requests_) pass_on_requests();
  note_exits();
  // Slurm kills this process if the points take long to save, so a job that is ending is requeued at once.
  if (evidence_.signal != 0 && !has_tried_to_leave_ && !look_at_job().is_running()) leave_allocation();
  start_points();
  if (has_point_in(PointState::kRunning)) return std::nullopt;
  if (!has_tried_to_leave_) leave_allocation();
  if (must_stay_) start_points();
  return has_point_in(PointState::kRunning) ? std::nullopt : std::optional(exit_status());
}

void SharedJob::pass_on_requests() {
  for (const auto& point : slots_) {
    if (!point) continue;
    if (const auto history = points_.history_of(*point); !history || is_asked_to_end(*history))
      points_.signal(*point, SIGTERM);
  }
  has_requests_ = false;
}

void SharedJob::note_exits() {
  for (size_t point = 0; point < states_.size(); ++point) {
    if (states_[point] != PointState::kExited) continue;
    const store::History history = points_.history_of(point).value_or(store::History{});
    states_[point] = PointState::kDone;
    if (!has_attempt_in(history, job_.allocation)) continue;
    has_had_attempt_ = true;
    can_points_resume_ |= is_resumable(history, rules_);
    if (!is_unfinished(history)) continue;
    states_[point] = PointState::kNeedsNextAllocation;
    const BadNodes bad = find_bad_nodes(history.attempts_since_resume());
    std::ranges::copy(bad.lost, std::back_inserter(requeue_.lost));
    std::ranges::copy(bad.left_out, std::back_inserter(requeue_.left_out));
  }
}

const slurm::JobState& SharedJob::look_at_job() {
  const slurm::JobState& job = evidence_.job.emplace(job_.job_state());
  if (job.is_running() && is_preempted(job)) evidence_.grace_end = job.end_time;
  return job;
}

// A later point starts in this allocation only if the time limit can do it no harm. Otherwise it gets the
// whole time of the next one.
bool SharedJob::may_start_more() {
  if (evidence_.signal != 0 || (has_tried_to_leave_ && !must_stay_)) return false;
  if (is_first_round_) return true;
  if (has_point_in(PointState::kNeedsNextAllocation)) return false;
  const slurm::JobState& job = look_at_job();
  if (reason_to_stop(evidence_)) return false;
  if (must_stay_ || !has_had_attempt_ || !job.end_time || !job.start_time) return true;
  return can_points_resume_ && 2 * job_.wall_time() < static_cast<double>(*job.start_time + *job.end_time);
}

void SharedJob::start_points() {
  for (size_t point = 0; point < states_.size(); ++point) {
    const auto slot = std::ranges::find(slots_, std::optional<size_t>());
    if (slot == slots_.end()) break;
    if (states_[point] != PointState::kWaiting) continue;
    const auto history = points_.history_of(point);
    const bool is_wanted = history && is_unfinished(*history);
    if (is_wanted && !may_start_more()) break;
    const bool has_started = is_wanted && points_.start(point, static_cast<size_t>(slot - slots_.begin()));
    states_[point] = has_started ? PointState::kRunning : PointState::kDone;
    if (has_started) *slot = point;
  }
  is_first_round_ = false;
}

void SharedJob::leave_allocation() {
  bool has_work = false;
  for (size_t point = 0; point < states_.size(); ++point) {
    // A point that has exited with no verdict is tried again only if the job's end has killed it.
    if (states_[point] == PointState::kDone && evidence_.signal == 0) continue;
    const auto history = points_.history_of(point);
    if (!history) continue;
    has_work |= is_unfinished(*history);
    has_had_attempt_ |= has_attempt_in(*history, job_.allocation);
  }
  if (has_work) {
    const slurm::JobState& job = look_at_job();
    const std::string reason = reason_to_stop(evidence_).value_or(Fault{}).cause;
    // Only attempts use up a point's budget, so a job whose set-up outlasts its time limit must not go on.
    const bool goes_on = !has({cause::kCancelled, cause::kInterrupted}, reason) &&
                         (has_had_attempt_ || reason != cause::kTimeLimit);
    must_stay_ = goes_on && !requeue_run(job_, job, requeue_);
  }
  has_tried_to_leave_ = true;
}

// Other runs take a job that has completed as proof that its runs have.
int SharedJob::exit_status() {
  for (size_t point = 0; point < states_.size(); ++point) {
    const auto history = points_.history_of(point);
    if (history && !store::is_success(final_state_of(*history).value_or(store::State::kPending)))
      return kExitFailed;
  }
  return 0;
}

}  // namespace run::supervisor
