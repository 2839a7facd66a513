#include "supervisor/requeue.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "diagnose/faults.hpp"
#include "layout/hostlist.hpp"
#include "runs/in_use.hpp"
#include "supervisor/stop_reason.hpp"

namespace run::supervisor {
namespace {

bool is_cancellation(const StopEvidence& evidence) {
  return reason_to_stop(evidence).value_or(Fault{}).cause == cause::kCancelled;
}

// Returns why Slurm has refused the new job, if it has.
std::optional<std::string> follow_up(JobAccess& access, const slurm::JobState& job, const Strings& excluded,
                                     Start start, const char* reason) {
  const FollowUp answer = access.submit_follow_up(excluded, start);
  if (!answer.job) return answer.refusal;
  note("job {} {}, so job {} follows it", access.job().id, reason, answer.job->id);
  if (!job.is_running()) return std::nullopt;
  try {
    // The user or Slurm may have acted on this job since its state was read.
    const slurm::JobState now = access.job_state();
    if (is_cancellation({.job = now, .life = job.restarts})) access.cancel(*answer.job);
    if (now.restarts > job.restarts) access.cancel(access.job());
  } catch (const Error& error) {
    warn("{}", error.what());
  }
  return std::nullopt;
}

// Whether the run has gone on in another job. Slurm may requeue a job that already has a follow-up, and may
// start a follow-up whose sbatch had seemed to fail.
bool has_been_replaced(const store::History& history, const store::Allocation& own) {
  const store::Launch* launch = history.current_launch();
  const store::Attempt* attempt = history.current_attempt();
  const auto current_job = attempt != nullptr  ? attempt->job_id
                           : launch != nullptr ? launch->job_id
                                               : std::nullopt;
  if (!own.batch || !current_job || current_job == own.job_id) return false;
  const bool was_requeued =
      own.life > 0 && std::ranges::any_of(history.attempts, [&](const store::Attempt& one) {
        return one.job_id == own.job_id && one.launch < history.launch_number();
      });
  const bool may_be_stray = launch != nullptr && launch->job_id != own.job_id &&
                            std::ranges::any_of(history.launches, [&](const store::Launch& one) {
                              return one.follows && !one.job_id && one.time >= history.launch_time();
                            });
  return was_requeued || may_be_stray;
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
  const slurm::JobState after = access.job_state();
  if (after.restarts > job.restarts) return true;
  if (refused && after.name == job.name) return false;
  throw Error(fmt::format("job {} was not requeued, and is {}", access.job().id, after.name));
}

}  // namespace

Strings hosts_in(const std::string& list) { return list.empty() ? Strings() : layout::expand_hosts(list); }

Strings exclusions(const slurm::Placement& placement, Strings unwanted) {
  Strings excluded = hosts_in(placement.excluded);
  for (const std::string& host : placement.avoided) {
    if (std::erase(excluded, host) > 0) unwanted.push_back(host);
  }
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
    slurm::Placement placement = access.placement();
    if (!placement.kinds.empty()) return exclusions(placement, unwanted);
    // The cluster hides its nodes, so only sbatch can tell whether enough are left.
    const Strings avoided = std::exchange(placement.avoided, {});
    placement.kinds = unwanted;
    placement.nodes = 0;
    Strings excluded = exclusions(placement, unwanted);
    if (access.can_run_without(excluded)) return excluded;
    const auto dropped = std::erase_if(excluded, [&](const std::string& host) { return has(avoided, host); });
    return dropped > 0 && access.can_run_without(excluded) ? excluded : hosts_in(placement.excluded);
  } catch (const Error& error) {
    warn("cannot tell which nodes can be excluded from the job: {}", error.what());
    return {};
  }
}

bool is_held_by_lost_node(const slurm::JobState& job, const Strings& lost) {
  const Strings nodes = job.is_running() && !lost.empty() ? hosts_in(job.nodes) : Strings();
  return std::ranges::any_of(lost, [&](const std::string& host) { return has(nodes, host); });
}

bool requeue_run(JobAccess& access, const slurm::JobState& job, const Decision& decision) {
  const int life = access.allocation.life;
  if (is_cancellation({.job = job, .life = life, .grace_end = job.end_time})) {
    access.end_run({.state = store::State::kCancelled, .reason = "the job was cancelled"});
    return false;
  }
  const bool is_ours_to_requeue = job.restarts == life && !access.allocation.is_shared;
  const bool moves = !decision.left_out.empty() || !job.may_requeue || access.has_less_time(job);
  const Strings excluded =
      moves && !access.allocation.is_shared ? exclusions_for(access, decision.left_out) : Strings();
  access.record(store::event::decided(decision.verdict));
  note("back to the queue: {}", decision.verdict.reason);
  if (is_ours_to_requeue && is_held_by_lost_node(job, decision.lost)) {
    const auto refusal = follow_up(access, job, excluded, Start::kAtOnce, "has lost a node");
    if (!refusal) return true;
    warn("Slurm has refused a new job, so this one is requeued, and waits until Slurm gives the node up: {}",
         *refusal);
  } else if (is_ours_to_requeue && job.may_requeue && access.has_less_time(job)) {
    const auto refusal =
        follow_up(access, job, excluded, Start::kAfterThisJob, "would keep its short time limit");
    if (!refusal) return true;
    warn("Slurm has refused a new job, so this one is requeued, with its short time limit: {}", *refusal);
  }
  if (is_ours_to_requeue && !try_requeue(access, job)) {
    const auto refusal = follow_up(access, job, excluded, Start::kAfterThisJob, "may not be requeued");
    if (refusal)
      access.end_run({.reason = "Slurm would neither requeue the job nor take another: " + *refusal});
    return !refusal;
  }
  try {
    // Slurm accepts this setting only for a pending job.
    if (!excluded.empty()) access.update("ExcNodeList=" + layout::compress_hosts(excluded));
  } catch (const Error& error) {
    warn("cannot keep the job off {}: {}", join(decision.left_out, ", "), error.what());
  }
  return true;
}

bool earlier_job_may_have_ranks(JobAccess& access, const store::History& history) try {
  if (history.attempts.empty() || history.current_attempt() != nullptr) return false;
  const store::Attempt& last = history.attempts.back();
  if (!last.was_taken_over || !last.job_id || !history.current_launch()->follows) return false;
  if (last.coordinator == last.node) return false;  // its workers have lost it too, and killed their ranks
  // Of a job that is ending, Slurm lists only the nodes on which it has not yet ended.
  const slurm::JobState job = access.state_of({*last.job_id});
  return job.is_alive() && std::ranges::any_of(hosts_in(job.nodes), [&](const std::string& host) {
           return !has(last.lost, host);
         });
} catch (const Error&) {
  return true;
}

int exit_status_of(store::State state) {
  if (store::is_success(state)) return 0;
  return state == store::State::kFailed ? kExitFailed : kExitInterrupted;
}

std::optional<int> refuse_to_start(JobAccess& access, const Rules& rules) {
  store::History history = access.history();
  const auto& job_id = access.allocation.job_id;
  if (store::request_for(history.requests, history.launch_number(), job_id)) return kExitInterrupted;
  if (has_been_replaced(history, access.allocation)) {
    note("the run has gone on in another job; if that has ended, `run resume` continues it");
    return kExitInterrupted;
  }
  if (runs::is_out_of_date(history, access.allocation)) return kExitInterrupted;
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
