#include "supervisor/policy.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/back_off.hpp"
#include "checkpoint/progress.hpp"
#include "diagnose/faults.hpp"
#include "supervisor/lost_nodes.hpp"

namespace run::supervisor {
namespace {

using store::Action;
using store::Attempt;
using store::State;

constexpr int kMaxIdleAllocations = 2;  // that reach their time limit with no new checkpoint
// The controller answered before each attempt. So if srun fails to reach it more often than this in a row,
// the cause is something else, and the attempts count as failures.
constexpr int kMaxControllerFailures = 10;

bool has_cause(const Attempt& attempt, const char* name) {
  return attempt.fault && attempt.fault->cause == name;
}

std::string stop_cause(const Attempt& attempt) {
  if (attempt.stop) return attempt.stop->cause;
  return has_cause(attempt, cause::kInterrupted) ? cause::kInterrupted : "";
}

bool was_refused(const Attempt& attempt) { return has_cause(attempt, cause::kAllocation); }

// A node that goes down may first show as a killed worker, and then as a job step that cannot start there.
bool is_same_loss(const Attempt& before, const Attempt& attempt) {
  return has_cause(before, cause::kNodeLost) && has_cause(attempt, cause::kNodeLost) && !attempt.began &&
         before.shares_allocation(attempt) && before.lost.empty() && before.fault &&
         has(attempt.lost, before.fault->host);
}

// What has happened since the run last made progress.
struct SinceProgress {
  int failures = 0;
  int allocations = 0;          // allocations that ran until their time limit
  int controller_failures = 0;  // attempts in a row whose srun did not reach the controller
};

SinceProgress count_since_progress(std::span<const Attempt> attempts, const store::CheckpointProgress& now) {
  SinceProgress since;
  const Attempt* last_progress = nullptr;
  size_t first = attempts.size();
  while (first > 0 && last_progress == nullptr) {
    const bool has_made_progress = checkpoint::made_progress(
        attempts.first(first), first < attempts.size() ? attempts[first].progress : now);
    --first;
    if (has_made_progress) last_progress = &attempts[first];
  }
  for (size_t i = first; i < attempts.size(); ++i) {
    const Attempt& attempt = attempts[i];
    const Fault* failure = attempt.failure();
    since.controller_failures = has_cause(attempt, cause::kController) ? since.controller_failures + 1 : 0;
    // The first allocation that refuses a job step is Slurm's fault. A second in a row may be the run's.
    const bool is_slurms_fault = was_refused(attempt) && (i == 0 || !was_refused(attempts[i - 1]));
    const bool is_counted_already = i > first && is_same_loss(attempts[i - 1], attempt);
    if ((failure != nullptr && !is_slurms_fault && !is_counted_already) || attempt.first_cause() == nullptr ||
        since.controller_failures > kMaxControllerFailures)
      ++since.failures;
    const bool no_progress = last_progress == nullptr || !last_progress->shares_allocation(attempt);
    if (no_progress && stop_cause(attempt) == cause::kTimeLimit) ++since.allocations;
  }
  return since;
}

bool has_seen_checkpoint(std::span<const Attempt> attempts, const store::CheckpointProgress& now) {
  const auto shows_one = [](const store::CheckpointProgress& one) { return one.step || one.file_time; };
  return shows_one(now) || std::ranges::any_of(attempts, shows_one, &Attempt::progress);
}

// Whether the last two attempts failed in the same way, and a restart would not help: a wrong config or wrong
// data (status 2), or too little memory at the same training step.
bool is_permanent_failure(std::span<const Attempt> attempts) {
  if (attempts.size() < 2) return false;
  const Attempt& last = attempts.back();
  const Attempt& before = attempts[attempts.size() - 2];
  const Fault* now = last.failure();
  const Fault* then = before.failure();
  if (now == nullptr || then == nullptr || now->cause != then->cause || now->step != then->step) return false;
  const bool has_same_start =
      last.resumed_step == before.resumed_step && last.resumed_file == before.resumed_file;
  const bool is_usage_error =
      now->cause == cause::kExit && now->evidence.status == kExitUsage && now->evidence == then->evidence;
  return now->cause == cause::kOom || (is_usage_error && has_same_start);
}

// Whether a new job step has fixed a failed restart in place. The program then needs one for every restart.
bool always_needs_new_job_step(std::span<const Attempt> attempts) {
  const auto was_fixed = [&](const Attempt& in_place, const Attempt& next) {
    return in_place.needs_new_job_step && in_place.fault && in_place.shares_allocation(attempts.back()) &&
           (next.last_step || !next.fault || !diagnose::are_of_one_kind(*in_place.fault, *next.fault));
  };
  return std::ranges::adjacent_find(attempts, was_fixed) != attempts.end();
}

// A node that keeps failing stays in use if the allocation has no other.
bool can_restart_in_place(std::span<const Attempt> attempts, const BadNodes& bad, bool needs_all_nodes) {
  const Attempt& last = attempts.back();
  const bool moves = !needs_all_nodes && last.fault && has(bad.left_out, last.fault->host);
  return !last.needs_new_job_step && last.lost.empty() && !moves && !always_needs_new_job_step(attempts);
}

store::Verdict end(State state, std::string reason) { return {Action::kEnd, state, std::move(reason)}; }

store::Verdict requeue(std::string reason) { return {Action::kRequeue, State::kPending, std::move(reason)}; }

bool set_up_failed(const Attempt& attempt) { return has_cause(attempt, cause::kSetup); }

// Whether the cluster ended a program that uses the client before the program could import it.
bool was_interrupted_while_starting(const Attempt& attempt, const Rules& rules, const Situation& situation) {
  const bool by_cluster = stop_cause(attempt) == cause::kPreempted || has_cause(attempt, cause::kNodeLost);
  const std::chrono::duration<double> age(attempt.last_time - attempt.began_time.value_or(attempt.time));
  return situation.expects_client && by_cluster && (!rules.start_timeout || age < *rules.start_timeout);
}

// Returns the verdict if the run must end, no matter which nodes and how many restarts are left.
std::optional<store::Verdict> final_verdict(const store::History& history, const Rules& rules,
                                            const Situation& situation) {
  const Attempt& last = history.attempts.back();
  const std::string stop = stop_cause(last);
  const std::string detail = last.stop ? last.stop->detail : last.fault.value_or(Fault{}).detail;
  if (last.outcome == store::Outcome::kCompleted) return end(State::kCompleted, "all ranks finished");
  if (stop == cause::kCancelled) return end(State::kCancelled, detail);
  if (last.fault &&
      (has_cause(last, cause::kPruned) || (rules.is_point && has_cause(last, cause::kDiverged))))
    return end(State::kPruned, last.fault->detail);
  if (has({cause::kStopped, cause::kInterrupted, cause::kTotalTime}, stop))
    return end(State::kStopped, detail);
  if (rules.fails_on_nan && has_cause(last, cause::kDiverged))
    return end(State::kFailed, "it is not restarted, since recovery.on_nan is fail");
  if (situation.requeued && !situation.shares_job) return std::nullopt;

  const bool has_worked = std::ranges::any_of(
      history.attempts_since_resume(), [](const Attempt& one) { return one.began && !set_up_failed(one); });
  if (stop.empty() && set_up_failed(last) && last.fault && last.fault->blame != Blame::kNode && !has_worked)
    return end(State::kFailed, "it could not be set up, which a restart would not change");
  if (rules.resumable == false)
    return end(State::kFailed, "it is not restarted, since recovery.restart is false");
  // Until its ranks have run, any program can start again at no cost.
  if (has_worked && !is_resumable(history, rules) &&
      !was_interrupted_while_starting(last, rules, situation)) {
    return end(
        State::kFailed,
        "it is not restarted, since it would begin at its first step again; see run.framework, run_client, "
        "recovery.checkpoint_glob or recovery.restart");
  }
  if (!stop.empty() && !situation.own_job) return end(State::kStopped, detail);
  return std::nullopt;
}

}  // namespace

Rules Rules::of(const config::Config& config, const store::RunFolder& folder) {
  return {config.resumable(),
          config.find<bool>("recovery.restart") == true,
          config.count("recovery.max_restarts"),
          plan::NodeCounts::of(config),
          config.limit("resources.total_time"),
          config.text("recovery.on_nan") == "fail",
          config.limit("recovery.start_timeout"),
          folder.is_point()};
}

bool is_resumable(const store::History& history, const Rules& rules) {
  return rules.resumable.value_or(std::ranges::any_of(history.attempts, &Attempt::uses_client));
}

std::optional<store::Verdict> spent_budget(const store::History& history, const Rules& rules,
                                           const store::CheckpointProgress& progress) {
  const auto attempts = history.attempts_since_resume();
  const SinceProgress since = count_since_progress(attempts, progress);
  if (since.failures > rules.max_restarts) {
    return end(State::kFailed,
               fmt::format("it failed {} in a row with no new checkpoint, and recovery.max_restarts is {}",
                           count_of(since.failures, "time"), rules.max_restarts));
  }
  if (since.failures >= 2 && is_permanent_failure(attempts))
    return end(State::kFailed, "it failed twice in the same way, which another restart would not change");
  if (since.allocations >= kMaxIdleAllocations &&
      (has_seen_checkpoint(attempts, progress) || !rules.is_declared_resumable)) {
    return end(
        State::kFailed,
        "two whole allocations passed with no new checkpoint; raise resources.time or recovery.stop_margin, "
        "and check that the program saves when it is stopped");
  }
  if (rules.total_time && history.seconds_used() >= std::chrono::duration<double>(*rules.total_time).count())
    return end(State::kStopped,
               fmt::format("it has used its resources.total_time of {}", format_duration(*rules.total_time)));
  return std::nullopt;
}

bool needs_new_job_step(const store::History& history, const store::CheckpointProgress& progress) {
  const auto attempts = history.attempts_since_resume();
  const Attempt& last = attempts.back();
  const Fault* failure = last.failure();
  if (attempts.size() < 2 || (!last.job_id && !last.was_warm) || failure == nullptr || last.last_step ||
      checkpoint::made_progress(attempts, progress))
    return false;
  const Attempt& before = attempts[attempts.size() - 2];
  const bool failed_same_way_before =
      before.fault && !before.last_step && diagnose::are_of_one_kind(*before.fault, *failure);
  return !failed_same_way_before &&
         (has({cause::kExit, cause::kHang}, failure->cause) || diagnose::is_program_error(*failure));
}

Decision decide(const store::History& history, const Rules& rules, const Situation& situation) {
  const Attempt& last = history.attempts.back();
  const auto attempts = history.attempts_since_resume();
  const BadNodes bad = find_bad_nodes(attempts);
  Decision decision{.lost = bad.lost, .left_out = bad.left_out, .evidence = bad.evidence};
  const auto decided = [&](store::Verdict verdict) {
    decision.verdict = std::move(verdict);
    return decision;
  };
  if (const auto verdict = final_verdict(history, rules, situation)) return decided(*verdict);
  if (const auto verdict = spent_budget(history, rules, situation.progress)) return decided(*verdict);
  if (last.stop) return decided(requeue(last.stop->detail));
  if (was_refused(last)) return decided(requeue("Slurm refuses to start a job step in this allocation"));
  const std::string left_out = join(decision.left_out, ", ");
  if (!situation.can_restart || situation.requeued) {
    return decided(situation.own_job ? requeue("it cannot go on in this allocation")
                                     : end(State::kFailed, "it cannot go on in this allocation"));
  }

  const bool node_unfit = set_up_failed(last) && last.fault && last.fault->blame == Blame::kNode;
  if (!last.job_id && node_unfit) return decided(end(State::kFailed, "this machine cannot run it"));
  if (last.job_id) {
    const NodeChoice choice =
        choose_nodes(situation.nodes, rules.nodes, bad, situation.own_job, situation.can_replace);
    if (choice.kind == NodeChoice::Kind::kRequeue)
      return decided(requeue(left_out.empty() ? "the allocation has lost a node"
                                              : "it needs another node in place of " + left_out));
    if (choice.kind == NodeChoice::Kind::kGiveUp ||
        (node_unfit && last.fault && has(choice.nodes, last.fault->host)))
      return decided(end(State::kFailed, "there is no node to take the place of " + left_out));
    // Name the nodes, since newer versions of Slurm would move each job step to the least used nodes, away
    // from the ones that are already set up.
    if (!bad.left_out.empty() || choice.nodes.size() < rules.nodes.full() ||
        (situation.own_job && situation.nodes.size() > rules.nodes.full()))
      decision.nodes = choice.nodes;
  }
  decision.is_in_place =
      situation.has_idle_workers &&
      can_restart_in_place(attempts, bad, /*needs_all_nodes=*/situation.nodes.size() == rules.nodes.fewest());
  const SinceProgress since = count_since_progress(attempts, situation.progress);
  // The first restart is immediate.
  const int waits = last.needs_new_job_step ? 0 : std::max(since.failures, since.controller_failures) - 1;
  if (waits > 0) decision.delay = back_off(waits, std::chrono::minutes(1));
  Strings unused = bad.left_out;
  std::erase_if(unused, [&](const std::string& host) { return has(decision.nodes, host); });
  if (last.needs_new_job_step)
    return decided(
        {Action::kRestart, State::kRunning,
         fmt::format("{}, which does not count towards recovery.max_restarts",
                     last.was_warm ? "the warm start failed before its first step, so a cold start follows"
                                   : "restart in a new job step")});
  return decided({Action::kRestart, State::kRunning,
                  fmt::format("restart {} of {}{}", std::max(since.failures, 1), rules.max_restarts,
                              unused.empty() ? "" : ", without " + join(unused, ", "))});
}

}  // namespace run::supervisor
