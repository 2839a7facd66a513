#include "supervisor/stop_monitor.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/signals.hpp"
#include "plan/job.hpp"

namespace run::supervisor {
namespace {

double seconds_of(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

StopMonitor::StopMonitor(const Context& run, int launch)
    : run_(run),
      launch_(launch),
      warning_(run.allocation.batch ? plan::warning_signal(run.config) : 0),
      signs_{.life = run.allocation.life} {}

std::optional<Fault> StopMonitor::reason() {
  const auto now = reason_to_stop(signs_);
  // A cancel is final, and a requeue is mostly our own answer to the earlier reason.
  const bool stands = reason_ && (!now || reason_->cause == cause::kCancelled ||
                                  (now->cause == cause::kRequeued && reason_->cause != cause::kInterrupted));
  if (!stands) reason_ = now;
  return reason_;
}

bool StopMonitor::is_told_to_end() const {
  return signs_.request || signs_.insist || (signs_.signal != 0 && !run_.allocation.batch);
}

bool StopMonitor::is_warning(int signal) const { return Signals::is_warning(signal) || signal == warning_; }

void StopMonitor::take_signal(int signal) {
  if (is_warning(signal)) return take_workers_signal(signal);
  signs_.insist |= signal == SIGQUIT || (signal == SIGINT && std::exchange(interrupted_, true));

  signs_.signal = signal;
}

void StopMonitor::take_workers_signal(int signal) { signs_.warned |= resumable_ && is_warning(signal); }

bool StopMonitor::ask(const std::function<void()>& question) {
  try {
    signs_.request = store::request_for(store::read_requests(run_.folder), launch_, run_.allocation.job_id);
    if (run_.allocation.job_id) question();
    if (std::exchange(unreachable_, false)) note("Slurm's controller answers again");
  } catch (const Error& error) {
    if (!std::exchange(unreachable_, true)) warn("Slurm's controller does not answer: {}", error.what());
  }
  look_at_clock();
  return !unreachable_;
}

bool StopMonitor::look(Duration patience) {
  return ask([&] {
    const slurm::JobState job = slurm::Controller(run_.env, -1, patience).state(run_.job());
    if (job.is_running() && is_preempted(job)) signs_.grace_end = job.end_time;
    signs_.job = job;
  });
}

bool StopMonitor::glance() {
  if (!signs_.job) return look();
  bool changed = false;
  const bool answered = ask([&] {
    const auto end = slurm::Controller(run_.env, -1, kBrief).end_time(run_.job());
    changed = signs_.job && end != signs_.job->end_time;
    if (signs_.job) signs_.job->end_time = end;
  });
  return changed ? look() : answered;  // a preemption shortens it too
}

std::optional<double> StopMonitor::stop_for_time_limit() const {
  const auto& job = signs_.job;
  if (!resumable_ || !job || !job->is_running() || !job->end_time || !job->start_time) return std::nullopt;
  const Duration limit = std::chrono::seconds(*job->end_time - *job->start_time);
  return static_cast<double>(*job->end_time) -
         seconds_of(margin_for(limit, run_.config.duration("recovery.stop_margin")));
}

std::optional<double> StopMonitor::stop_for_total_time() const {
  const auto total = run_.config.limit("resources.total_time");
  return total ? std::optional(began_ + seconds_of(*total)) : std::nullopt;
}

void StopMonitor::look_at_clock() {
  const auto is_due = [](const std::optional<double>& time) { return time && *time <= epoch_seconds(); };
  signs_.near_time_limit |= is_due(stop_for_time_limit());
  signs_.near_total_time |= is_due(stop_for_total_time());
}

Duration StopMonitor::until_next_glance() const {
  double seconds = 60;
  const double now = epoch_seconds();
  if (!signs_.near_time_limit)
    seconds = std::min(seconds, stop_for_time_limit().value_or(now + seconds) - now);
  if (!signs_.near_total_time)
    seconds = std::min(seconds, stop_for_total_time().value_or(now + seconds) - now);
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::max(seconds, 0.0)));
}

}  // namespace run::supervisor
