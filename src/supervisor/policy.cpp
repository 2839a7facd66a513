#include "supervisor/policy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "checkpoint/progress.hpp"

namespace run::supervisor {
namespace {

using store::Action;
using store::Attempt;
using store::State;

constexpr int kIdleAllocations = 2;
constexpr int kExcuses = 10;  // the controller answered before each attempt, so by then it is something else
constexpr int kStrikes = 2;   // against a node, within one allocation

// The fault, if the attempt ended of it and it counts against the run.
const Fault* failure_of(const Attempt& attempt) {
  if (!attempt.fault || attempt.first_cause() != &*attempt.fault) return nullptr;
  return has({cause::kInterrupted, cause::kController}, attempt.fault->cause) ? nullptr : &*attempt.fault;
}

std::string stop_cause(const Attempt& attempt) {
  if (attempt.stop) return attempt.stop->cause;
  return attempt.fault && attempt.fault->cause == cause::kInterrupted ? cause::kInterrupted : "";
}

bool was_refused(const Attempt& attempt) {
  return attempt.fault && attempt.fault->cause == cause::kAllocation;
}

bool share_allocation(const Attempt& a, const Attempt& b) { return a.job_id == b.job_id && a.life == b.life; }

// What has happened since the run last made progress.
struct SinceProgress {
  int failures = 0;
  int allocations = 0;  // that ran until their time limit
  int unheard = 0;      // attempts in a row whose srun did not reach the controller
};

SinceProgress count_since_progress(std::span<const Attempt> attempts, const store::CheckpointProgress& now) {
  SinceProgress since;
  const Attempt* last_progress = nullptr;
  for (size_t i = 0; i < attempts.size(); ++i) {
    const Attempt& attempt = attempts[i];
    const Fault* failure = failure_of(attempt);
    if (checkpoint::made_progress(attempts.first(i + 1),
                                  i + 1 < attempts.size() ? attempts[i + 1].progress : now)) {
      since = {};
      last_progress = &attempt;
    }
    since.unheard = attempt.fault && attempt.fault->cause == cause::kController ? since.unheard + 1 : 0;
    // One allocation that takes no step is Slurm's fault; a second in a row may be the run's.
    const bool excused = was_refused(attempt) && (i == 0 || !was_refused(attempts[i - 1]));
    if ((failure != nullptr && !excused) || attempt.first_cause() == nullptr || since.unheard > kExcuses)
      ++since.failures;
    const bool no_progress = last_progress == nullptr || !share_allocation(*last_progress, attempt);
    if (no_progress && stop_cause(attempt) == cause::kTimeLimit) ++since.allocations;
  }
  return since;
}

bool has_seen_checkpoint(std::span<const Attempt> attempts, const store::CheckpointProgress& now) {
  const auto shows_one = [](const store::CheckpointProgress& one) { return one.step || one.file_time; };
  return shows_one(now) || std::ranges::any_of(attempts, shows_one, &Attempt::progress);
}

void add(Strings& hosts, const std::string& host) {
  if (!host.empty() && !has(hosts, host)) hosts.push_back(host);
}

void judge_nodes(std::span<const Attempt> attempts, Decision& decision) {
  std::map<std::string, int> strikes;
  for (const Attempt& attempt : attempts) {
    const Fault* failure = failure_of(attempt);
    if (failure == nullptr || !share_allocation(attempt, attempts.back())) continue;
    for (const std::string& host : attempt.lost) add(decision.lost, host);
    if (failure->blame == Blame::kNone) continue;
    if (failure->blame == Blame::kNode && has({cause::kNodeLost, cause::kArrival}, failure->cause))
      add(decision.lost, failure->host);
    strikes[failure->host] += failure->blame == Blame::kNode ? kStrikes : 1;
  }
  decision.left_out = decision.lost;
  for (const auto& [host, count] : strikes) {
    if (count >= kStrikes) add(decision.left_out, host);
  }
}

Strings without(Strings hosts, const Strings& unwanted) {
  std::erase_if(hosts, [&](const std::string& host) { return has(unwanted, host); });
  return hosts;
}

// None after the first failure, then 1 s, 2 s, 4 s and so on, up to a minute.
Duration back_off(int failures) {
  return failures <= 1 ? Duration::zero()
                       : std::min(Duration(1000 << std::min(failures - 2, 6)), Duration(60'000));
}

store::Verdict end(State state, std::string reason) { return {Action::kEnd, state, std::move(reason)}; }

store::Verdict requeue(std::string reason) { return {Action::kRequeue, State::kPending, std::move(reason)}; }

bool set_up_failed(const Attempt& attempt) { return attempt.fault && attempt.fault->cause == cause::kSetup; }

// Whether the cluster ended a program that is going to import the client, and has not yet got that far.
bool was_interrupted_while_starting(const Attempt& attempt, const Rules& rules, const Situation& situation) {
  const bool by_cluster =
      stop_cause(attempt) == cause::kPreempted || (attempt.fault && attempt.fault->cause == cause::kNodeLost);
  const std::chrono::duration<double> age(attempt.last_time - attempt.began_time.value_or(attempt.time));
  return situation.expects_client && by_cluster && (!rules.start_timeout || age < *rules.start_timeout);
}

// The verdict that holds whatever nodes and budget are left, if one does.
std::optional<store::Verdict> final_verdict(const store::History& history, const Rules& rules,
                                            const Situation& situation) {
  const Attempt& last = history.attempts.back();
  const std::string stop = stop_cause(last);
  const std::string detail = last.stop ? last.stop->detail : last.fault.value_or(Fault{}).detail;
  if (last.outcome == store::Outcome::kCompleted) return end(State::kCompleted, "all ranks finished");
  if (stop == cause::kCancelled) return end(State::kCancelled, detail);
  if (has({cause::kStopped, cause::kInterrupted, cause::kTotalTime}, stop))
    return end(State::kStopped, detail);
  if (rules.fails_on_nan && last.fault && last.fault->cause == cause::kDiverged)
    return end(State::kFailed, "it is not restarted, since recovery.on_nan is fail");
  if (situation.requeued) return std::nullopt;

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

Rules Rules::of(const config::Config& config) {
  return {config.resumable(),
          config.find<bool>("recovery.restart") == true,
          config.count("recovery.max_restarts"),
          static_cast<size_t>(config.count("resources.nodes")),
          config.limit("resources.total_time"),
          config.text("recovery.on_nan") == "fail",
          config.limit("recovery.start_timeout")};
}

bool is_resumable(const store::History& history, const Rules& rules) {
  return rules.resumable.value_or(std::ranges::any_of(history.attempts, &Attempt::uses_client));
}

std::optional<store::Verdict> spent_budget(const store::History& history, const Rules& rules,
                                           const store::CheckpointProgress& progress) {
  const SinceProgress since = count_since_progress(history.attempts_since_resume(), progress);
  if (since.failures > rules.max_restarts) {
    return end(State::kFailed,
               fmt::format("it failed {} in a row with no new checkpoint, and recovery.max_restarts is {}",
                           count_of(since.failures, "time"), rules.max_restarts));
  }
  if (since.allocations >= kIdleAllocations &&
      (has_seen_checkpoint(history.attempts_since_resume(), progress) || !rules.on_trust)) {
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

Decision decide(const store::History& history, const Rules& rules, const Situation& situation) {
  const Attempt& last = history.attempts.back();
  Decision decision;
  if (last.job_id) judge_nodes(history.attempts_since_resume(), decision);
  const auto so = [&](store::Verdict verdict) {
    decision.verdict = std::move(verdict);
    return decision;
  };
  if (const auto verdict = final_verdict(history, rules, situation)) return so(*verdict);
  if (const auto verdict = spent_budget(history, rules, situation.progress)) return so(*verdict);
  if (last.stop) return so(requeue(last.stop->detail));
  if (was_refused(last)) return so(requeue("Slurm starts no step in this allocation"));
  const std::string left_out = join(decision.left_out, ", ");
  if (!situation.can_restart || situation.requeued) {
    return so(situation.own_job ? requeue("it cannot go on in this allocation")
                                : end(State::kFailed, "it cannot go on in this allocation"));
  }

  Strings usable = without(situation.nodes, decision.left_out);
  const bool node_unfit = set_up_failed(last) && last.fault && last.fault->blame == Blame::kNode;
  if (!last.job_id && node_unfit) return so(end(State::kFailed, "this machine cannot run it"));
  if (last.job_id && usable.size() < rules.nodes) {
    usable = without(situation.nodes, decision.lost);
    if (situation.own_job && (situation.can_replace || usable.size() < rules.nodes))
      return so(requeue(left_out.empty() ? "the allocation has lost a node"
                                         : "it needs another node in place of " + left_out));
    if (usable.size() < rules.nodes || node_unfit)
      return so(end(State::kFailed, "there is no node to take the place of " + left_out));
    // A node that may be sound is better than none.
    std::ranges::stable_partition(usable,
                                  [&](const std::string& host) { return !has(decision.left_out, host); });
  }
  // Later versions of Slurm would move each step to the least used nodes, away from what is set up there.
  if (!decision.left_out.empty() || (situation.own_job && usable.size() > rules.nodes))
    decision.nodes.assign(usable.begin(), usable.begin() + static_cast<ptrdiff_t>(rules.nodes));
  const SinceProgress since = count_since_progress(history.attempts_since_resume(), situation.progress);
  decision.delay = back_off(std::max(since.failures, since.unheard));
  const Strings idle = without(decision.left_out, decision.nodes);
  return so({Action::kRestart, State::kRunning,
             fmt::format("restart {} of {}{}", std::max(since.failures, 1), rules.max_restarts,
                         idle.empty() ? "" : ", without " + join(idle, ", "))});
}

}  // namespace run::supervisor
