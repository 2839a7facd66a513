#include "supervisor/requeue.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "diagnose/faults.hpp"
#include "layout/hostlist.hpp"
#include "supervisor/stop_reason.hpp"

namespace run::supervisor {
namespace {

constexpr Duration kCallTimeout = std::chrono::minutes(1);

bool is_cancellation(const StopEvidence& evidence) {
  return reason_to_stop(evidence).value_or(Fault{}).cause == cause::kCancelled;
}

void follow_up(JobAccess& access, const slurm::JobState& job, const Strings& excluded) {
  const FollowUp answer = access.submit_follow_up(excluded);
  if (answer.refusal)
    access.end_run({.reason = "Slurm would neither requeue the job nor take another: " + *answer.refusal});
  if (!answer.job) return;
  note("job {} may not be requeued, so job {} follows it", access.job().id, answer.job->id);
  try {
    if (job.is_running() && is_cancellation({.job = access.job_state(kCallTimeout), .life = job.restarts}))
      access.cancel(*answer.job);
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

// Returns false if Slurm does not allow it.
bool try_requeue(JobAccess& access, const slurm::JobState& job) {
  if (!job.may_requeue) return false;
  bool refused = false;
  try {
    access.requeue(/*only_if_running=*/job.is_running());
  } catch (const Error&) {
    refused = true;  // or Slurm did requeue the job, and its answer was lost
  }
  const slurm::JobState after = access.job_state(kCallTimeout);
  if (after.restarts > job.restarts) return true;
  if (refused && after.name == job.name) return false;
  throw Error(fmt::format("job {} was not requeued, and is {}", access.job().id, after.name));
}

}  // namespace

Strings hosts_in(const std::string& list) { return list.empty() ? Strings() : layout::expand_hosts(list); }

Strings exclusions(const slurm::Placement& placement, const Strings& unwanted) {
  Strings excluded = hosts_in(placement.excluded);
  const Strings required = hosts_in(placement.required);
  Strings open;
  for (const std::string& list : placement.kinds) {
    const Strings kind = hosts_in(list);
    if (std::ranges::any_of(unwanted, [&](const std::string& host) { return has(kind, host); }))
      open.insert(open.end(), kind.begin(), kind.end());
  }
  std::ranges::sort(open);
  open.erase(std::ranges::unique(open).begin(), open.end());
  std::erase_if(open, [&](const std::string& host) { return has(excluded, host); });
  for (const std::string& host : unwanted) {
    if (std::ssize(open) > placement.nodes && !has(required, host) && std::erase(open, host) > 0)
      excluded.push_back(host);
  }
  return excluded;
}

// If Slurm cannot say where else the job could run, the job is still requeued, with no nodes added.
Strings exclusions_for(JobAccess& access, const Strings& unwanted) {
  try {
    return exclusions(access.placement(), unwanted);
  } catch (const Error& error) {
    warn("cannot tell which nodes can be excluded from the job: {}", error.what());
    return {};
  }
}

void requeue_run(JobAccess& access, const slurm::JobState& job, const Decision& decision) {
  const int life = access.allocation.life;
  if (is_cancellation({.job = job, .life = life, .grace_end = job.end_time}))
    return access.end_run({.state = store::State::kCancelled, .reason = "the job was cancelled"});
  const bool moves = !decision.left_out.empty() || !job.may_requeue;
  const Strings excluded = moves ? exclusions_for(access, decision.left_out) : Strings();
  access.record(store::event::decided(decision.verdict));
  note("back to the queue: {}", decision.verdict.reason);
  if (job.restarts == life && !try_requeue(access, job)) return follow_up(access, job, excluded);
  try {
    // Slurm accepts this setting only for a pending job.
    if (!excluded.empty()) access.update("ExcNodeList=" + join(excluded, ","), kCallTimeout);
  } catch (const Error& error) {
    warn("cannot keep the job off {}: {}", join(decision.left_out, ", "), error.what());
  }
}

int exit_status_of(store::State state) {
  if (state == store::State::kCompleted) return 0;
  return state == store::State::kFailed ? kExitFailed : kExitInterrupted;
}

std::optional<int> refuse_to_start(JobAccess& access, const Rules& rules) {
  store::History history = access.history();
  const auto& job_id = access.allocation.job_id;
  if (store::request_for(history.requests, history.launch_number(), job_id)) return kExitInterrupted;
  if (history.current_attempt() == nullptr) return std::nullopt;
  const store::Attempt last = history.attempts.back();
  if (!last.batch || !last.supervised || last.job_id != job_id) return std::nullopt;
  if (const auto state = last.final_state()) {
    note("the run is already {}; `run resume` continues it", name_of(*state));
    return exit_status_of(*state);
  }
  if (last.verdict) return std::nullopt;
  // The supervisor of the last allocation made no decision, so it has not checked the budget either.
  if (!last.stop && (!last.fault || last.fault->cause == cause::kInterrupted)) {
    access.claim_takeover(last.number, diagnose::loss_of_supervisor(
                                           last.node, "it recorded no reason, and Slurm requeued the job"));
    history = access.history();
  }
  const auto verdict = spent_budget(history, rules, access.progress(history));
  if (!verdict) return std::nullopt;
  access.reopen_takeover(last.number);
  access.end_run(*verdict);
  return exit_status_of(verdict->state);
}

}  // namespace run::supervisor
