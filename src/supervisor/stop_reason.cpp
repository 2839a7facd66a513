#include "supervisor/stop_reason.hpp"

#include <algorithm>

#include "base/signals.hpp"

namespace run::supervisor {
namespace {

Fault because(const char* cause, std::string detail) { return {.cause = cause, .detail = std::move(detail)}; }

Fault preemption() { return because(cause::kPreempted, "the job was preempted"); }

// While a job is COMPLETING, Slurm does not show its final state. An end with no other known reason counts as
// a cancellation, since a cancelled job must never be requeued.
Fault reason_for_end(const slurm::JobState& job, const std::optional<int64_t>& grace_end) {
  if (is_preempted(job)) {
    const int64_t due = grace_end.value_or(job.preempt_time.value_or(0));
    const bool at_due_time = job.end_time >= due && (grace_end || job.end_time <= due + 1);
    if (job.name == "PREEMPTED" || (at_due_time && job.name != "CANCELLED")) return preemption();
  }
  if (job.name == "TIMEOUT" || job.reason == "TimeLimit")
    return because(cause::kTimeLimit, "the job reached its time limit");
  if (job.name == "NODE_FAIL" || job.reason == "NodeDown")
    return because(cause::kNodeLost, "Slurm ended the job, since one of its nodes failed");
  return because(cause::kCancelled, "the job was cancelled");
}

}  // namespace

bool is_preempted(const slurm::JobState& job) {
  // The preemption time may be left over from before a requeue.
  return job.preempt_time && (!job.is_running() || job.preempt_time >= job.start_time);
}

std::optional<Fault> reason_to_stop(const StopEvidence& evidence) {
  if (evidence.request) {
    return evidence.request->cancel ? because(cause::kCancelled, "it was ended by `run cancel`")
                                    : because(cause::kStopped, "it was stopped by `run stop`");
  }
  if (evidence.must_end_at_once) return because(cause::kCancelled, "it was told to end at once");
  if (const auto& job = evidence.job) {
    if (evidence.is_requeued() && job->name != "CANCELLED")
      return is_preempted(*job) ? preemption()
                                : because(cause::kRequeued, "the job was requeued from outside");
    if (!job->is_running()) return reason_for_end(*job, evidence.grace_end);
    if (is_preempted(*job) && evidence.signal == 0) return preemption();
  }
  if (evidence.signal != 0) return because(cause::kInterrupted, "it got " + signal_name(evidence.signal));
  if (evidence.near_total_time) return because(cause::kTotalTime, "it has used its resources.total_time");
  if (evidence.warned || evidence.near_time_limit)
    return because(cause::kTimeLimit, "the job's time limit is near");
  return std::nullopt;
}

// This allows for three saves: one under way, the stop's own, and one in reserve.
Duration margin_for(Duration limit, Duration wanted, Duration longest_save) {
  return std::max(std::min(wanted, limit / 3), std::min(3 * longest_save, limit / 2));
}

}  // namespace run::supervisor
