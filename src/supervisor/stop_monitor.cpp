#include "supervisor/stop_monitor.hpp"

#include <algorithm>

#include "base/signals.hpp"

namespace run::supervisor {

using Seconds = std::chrono::duration<double>;

std::optional<Fault> StopMonitor::reason() {
  const auto now = reason_to_stop(evidence_);
  // Keep the earlier reason if it is a cancellation, which is final, or if the new one is a requeue, which is
  // usually our own response to the earlier reason.
  const bool keeps_earlier =
      reason_ && (!now || reason_->cause == cause::kCancelled ||
                  (now->cause == cause::kRequeued && reason_->cause != cause::kInterrupted));
  if (!keeps_earlier) reason_ = now;
  return reason_;
}

bool StopMonitor::is_told_to_end() const {
  return evidence_.request || evidence_.must_end_at_once ||
         (evidence_.signal != 0 && !settings_.allocation.batch);
}

bool StopMonitor::is_warning(int signal) const {
  return Signals::is_warning(signal) || signal == settings_.warning_signal;
}

void StopMonitor::take_signal(int signal) {
  if (is_warning(signal)) return take_workers_signal(signal);
  evidence_.must_end_at_once |=
      signal == SIGQUIT || (signal == SIGINT && std::exchange(was_interrupted_, true));
  evidence_.signal = signal;
}

void StopMonitor::take_workers_signal(int signal) { evidence_.warned |= is_resumable_ && is_warning(signal); }

void StopMonitor::take_answer(const Answer& answer) {
  if (const auto request = store::request_for(answer.requests, settings_.launch, settings_.allocation.job_id))
    evidence_.request = request;
  if (const auto& job = answer.job) {
    if (job->is_running() && is_preempted(*job)) evidence_.grace_end = job->end_time;
    evidence_.job = job;
  }
  const auto is_due = [&](const std::optional<double>& time) { return time && *time <= answer.wall_time; };
  evidence_.near_time_limit |= is_due(stop_for_time_limit());
  evidence_.near_total_time |= is_due(stop_for_total_time());
}

std::optional<double> StopMonitor::stop_for_time_limit() const {
  const auto& job = evidence_.job;
  if (!is_resumable_ || !job || !job->is_running() || !job->end_time || !job->start_time) return std::nullopt;
  const Duration limit = std::chrono::seconds(*job->end_time - *job->start_time);
  return static_cast<double>(*job->end_time) -
         Seconds(margin_for(limit, settings_.margin, longest_save())).count();
}

std::optional<double> StopMonitor::stop_for_total_time() const {
  return settings_.total_time ? std::optional(began_ + Seconds(*settings_.total_time).count()) : std::nullopt;
}

Duration StopMonitor::until_next_query(double wall_time) const {
  double next = wall_time + 60;
  if (!evidence_.near_time_limit) next = std::min(next, stop_for_time_limit().value_or(next));
  if (!evidence_.near_total_time) next = std::min(next, stop_for_total_time().value_or(next));
  return std::chrono::ceil<Duration>(Seconds(std::max(next - wall_time, 0.0)));
}

}  // namespace run::supervisor
