// The supervisor between two attempts: it records how the last one ended, asks the policy what to do next,
// and does that.

#include "base/back_off.hpp"
#include "diagnose/faults.hpp"
#include "diagnose/srun_output.hpp"
#include "store/identity.hpp"
#include "supervisor/machine.hpp"
#include "supervisor/requeue.hpp"

namespace run::supervisor {

using store::Action;
using store::Outcome;

Outcome outcome_of(const Exit& workers, bool told_to_end) {
  if (workers.ok()) return Outcome::kCompleted;
  return told_to_end || workers.status == kExitInterrupted ? Outcome::kInterrupted : Outcome::kFailed;
}

// A job step whose coordinator was lost has failed, whatever srun says.
Exit Machine::workers_exit() const {
  if (step_.ended) return {step_.ended->status};
  return step_.coordinator.empty() ? step_.exit.value_or(Exit{kExitFailed}) : Exit{kExitFailed};
}

// While all workers are waiting, this node is not cut off and the job is alive, so Slurm need not be asked.
void Machine::begin_deciding() {
  phase_ = Deciding{};
  const bool needs_slurm = !step_.is_idle() && !workers_exit().ok();
  ask({needs_slurm ? AskSlurm::kPatiently : AskSlurm::kNo, /*wants_history=*/true});
}

// Returns false if another process has taken the run over. This one must then write nothing more.
bool Machine::is_still_ours(const Answer& answer) const {
  const store::History& history = answer.history;
  return answer.holds_run && answer.folder_error.empty() && history.next_attempt() == attempt_.number + 1 &&
         history.launch_number() == settings_.stop.launch && !history.attempts.back().was_taken_over;
}

// A supervisor that was cut off for a while may find that another node is moving the run out of this job.
// Exiting would end the job, and that node's work with it. So it waits, and requeues if that node has failed.
void Machine::step_aside(const Answer& answer) {
  constexpr int kWaits = 10;
  const store::History& history = answer.history;
  const bool is_being_moved =
      history.next_attempt() == attempt_.number + 1 && history.attempts.back().was_taken_over &&
      !history.attempts.back().final_state() && job() && !stop_.evidence().is_requeued() &&
      !stop_.is_told_to_end() && stop_.reason().value_or(Fault{}).cause != cause::kCancelled;
  const bool may_wait = is_being_moved && job()->is_running() && stop_.evidence().signal == 0;
  if (may_wait && (!answer.error.empty() || attempt_.waits_for_takeover++ < kWaits)) {
    phase_ = BackingOff{now_ + std::chrono::seconds(2)};
    return;
  }
  if (is_being_moved && history.current_attempt() != nullptr)
    return leave(
        {.verdict = {Action::kRequeue, store::State::kPending, "it cannot go on in this allocation"}});
  phase_ = Done{kExitFailed};
}

void Machine::decide_next(Answer answer) {
  if (!answer.folder_error.empty()) {
    // A shared file system may fail for a while. The last of these tries comes after about eight minutes.
    emit(Note{answer.folder_error, /*is_warning=*/true});
    if (attempt_.failed_decisions < (stop_.is_told_to_end() ? 3 : 20)) return decide_again_later();
  }
  if (!answer.holds_run) {
    // The attempt's file is still open, so this reaches the run wherever its folder is now.
    const Fault fault = store::folder_moved(settings_.folder);
    emit(Note{fault.detail});
    record(store::event::fault(fault));
    record(store::event::ended(Outcome::kFailed, fault.detail));
    record(store::event::decided({.reason = fault.detail}));
  }
  if (!is_still_ours(answer)) return step_aside(answer);
  if (!step_.is_idle() && !step_.is_over() && attempt_.known.outcome) {
    phase_ = EndingJobStep{};
    return;
  }
  check_nodes(answer, answer.history.attempts.back());
  if (!attempt_.known.outcome) record_end(answer);
  const bool is_completed = attempt_.known.outcome == Outcome::kCompleted;
  if (early_requeue_ == EarlyRequeue::kDone && !is_completed) {
    phase_ = Done{kExitInterrupted};
    return;
  }
  const Decision decision = apply_policy(answer);
  if (decision.is_in_place) return restart(decision, std::move(answer));
  // If the cluster has no node to replace one that keeps failing, the waiting workers can still be used.
  if (step_.is_idle() && decision.verdict.action == Action::kRequeue && !decision.left_out.empty() &&
      answer.query.slurm == AskSlurm::kNo)
    return ask({AskSlurm::kBriefly, /*wants_history=*/true});
  if (!step_.is_over()) {
    if (step_.is_idle()) release_workers(/*keep_local=*/decision.verdict.action != Action::kEnd);
    phase_ = EndingJobStep{};
    return;
  }
  // While the controller does not answer, no job step can start, and this node may be the one that is cut
  // off. A set-up that has failed for good needs no answer, and may be what took Slurm's commands off PATH.
  const bool ends_in_set_up = decision.verdict.action == Action::kEnd &&
                              answer.history.attempts.back().fault.value_or(Fault{}).cause == cause::kSetup;
  if (allocation().job_id && !answer.job && !is_completed && !ends_in_set_up && !stop_.is_told_to_end())
    return answer.error.empty() ? begin_deciding() : decide_again_later();
  if (!decision.evidence.empty() && !attempt_.has_announced_restart) emit(RememberNodes{decision.evidence});
  decision.verdict.action == Action::kRestart ? restart(decision, std::move(answer)) : leave(decision);
}

// Records the nodes that Slurm or srun report as lost. A killed worker alone does not show that its node is
// bad.
void Machine::check_nodes(const Answer& answer, store::Attempt& attempt) {
  const auto& reported = step_.fault;
  if (!answer.job || std::exchange(attempt_.has_checked_nodes, true)) return;
  if (workers_exit().ok() || !answer.job->is_running()) return;
  const Strings allocated = hosts_in(answer.job->nodes);
  std::vector<Fault> losses;
  for (const std::string& host : step_.allocated_nodes) {
    if (!has(allocated, host))
      losses.push_back(diagnose::loss_of_node(host, "Slurm has marked " + host + " as down"));
  }
  for (const std::string& host : diagnose::nodes_that_srun_cannot_reach(answer.srun_output))
    losses.push_back(diagnose::loss_of_node(host, "srun cannot start a task on " + host));
  for (const Fault& loss : losses) {
    if (!has(attempt.lost, loss.host)) record(store::event::lost(attempt.lost.emplace_back(loss.host)));
  }
  const bool is_explained = reported && (reported->blame == Blame::kNode ||
                                         !has({cause::kNodeLost, cause::kArrival}, reported->cause));
  if (losses.empty() || is_explained || attempt_.known.outcome) return;
  attempt.fault = attempt_.known.fault = losses.front();
  record(store::event::fault(losses.front()));
}

void Machine::record_end(Answer& answer) {
  store::Attempt& attempt = answer.history.attempts.back();
  const bool told_to_end = stop_.reason().has_value();
  Outcome outcome = outcome_of(workers_exit(), told_to_end);
  const char* who = allocation().job_id ? "srun " : "the worker ";
  std::string detail = step_.exit ? who + step_.exit->describe() : "its ranks failed";
  // If the coordinator was lost during a stop that no one requested, the attempt counts as failed.
  const bool has_unexplained_stop =
      !step_.ended && step_.fault && !told_to_end && !attempt.stop && attempt.failure() == nullptr;
  if (outcome != Outcome::kCompleted && (attempt.first_cause() == nullptr || has_unexplained_stop)) {
    const bool may_lack_gpus = allocation().batch && allocation().life > 0 && is_first_attempt_;
    attempt.fault = attempt_.known.fault = step_.fault.value_or(diagnose::explain_srun(
        {settings_.host, detail, answer.srun_output, must_overlap_, may_lack_gpus, !is_first_attempt_}));
    record(store::event::fault(*attempt.fault));
    // When one worker fails early, srun interrupts the others, and may exit as they do.
    if (!told_to_end) outcome = Outcome::kFailed;
  }
  if (attempt_.is_in_place && needs_new_job_step(answer.history, answer.progress)) {
    attempt_.known.needs_new_job_step = true;
    record(store::event::needs_new_job_step());
  }
  if (settings_.set_up_fault) detail = settings_.set_up_fault->detail;
  attempt_.known.outcome = outcome;
  if (outcome == Outcome::kCompleted && settings_.has_evaluations) emit(FinishEvaluations{});
  record(store::event::ended(outcome, detail));
  has_kept_local_dirs_ |= !step_.ended && outcome == Outcome::kFailed && !settings_.set_up_fault;
  is_first_attempt_ = false;
  if (step_.is_idle()) step_.fault.reset();
}

Decision Machine::apply_policy(Answer& answer) {
  store::Attempt& attempt = answer.history.attempts.back();
  const store::Attempt& known = attempt_.known;
  attempt.began |= known.began;
  attempt.uses_client |= known.uses_client;
  attempt.needs_new_job_step |= known.needs_new_job_step;
  if (!attempt.outcome) attempt.outcome = known.outcome;
  if (!attempt.fault) attempt.fault = known.fault;
  auto reason = attempt.outcome == Outcome::kCompleted ? std::nullopt : stop_.reason();
  if (reason && (!attempt.stop || attempt.stop->cause != reason->cause)) {
    record(store::event::stopping(*reason));
    reason->time = attempt.stop ? attempt.stop->time : answer.wall_time;
    attempt.stop = reason;
  }
  must_overlap_ |= step_.was_abandoned || !attempt.lost.empty() ||
                   attempt.fault.value_or(Fault{}).cause == cause::kArrival;
  is_resumable_ |= is_resumable(answer.history, settings_.rules);
  Situation situation = situation_of(answer, job(), allocation());
  situation.can_restart = !settings_.set_up_fault;
  situation.has_idle_workers = step_.is_idle();
  return decide(answer.history, settings_.rules, situation);
}

void Machine::restart(const Decision& decision, Answer answer) {
  if (!std::exchange(attempt_.has_announced_restart, true)) {
    record(store::event::decided(decision.verdict));
    const bool waits = decision.delay > Duration::zero();
    emit(Note{decision.verdict.reason + (waits ? ", in " + format_duration(decision.delay) : "")});
  }
  if (decision.delay > Duration::zero() && !std::exchange(attempt_.has_backed_off, true)) {
    phase_ = BackingOff{now_ + decision.delay};
    return;
  }
  phase_ = Starting{decision};
  emit(ClaimAttempt{std::move(answer.history), answer.progress});
}

void Machine::tidy_nodes(const Strings& lost) {
  const bool has_nodes = !allocation().job_id || (job() && job()->is_running());
  if (!std::exchange(has_kept_local_dirs_, false) || !is_resumable_ || !has_nodes) return;
  Strings nodes = job() ? hosts_in(job()->nodes) : Strings();
  std::erase_if(nodes, [&](const std::string& host) { return has(lost, host); });
  emit(TidyNodes{attempt_.number, nodes});
}

void Machine::leave(const Decision& decision) {
  const bool is_requeued = decision.verdict.action == Action::kRequeue && job();
  // A requeue ends this job at once. After a lost node a new job is submitted instead, and that comes first.
  if (!is_requeued || !is_held_by_lost_node(*job(), decision.lost)) tidy_nodes(decision.lost);
  if (is_requeued) {
    phase_ = Leaving{kExitInterrupted};
    emit(Requeue{*job(), decision});
    return tidy_nodes(decision.lost);
  }
  phase_ = Leaving{exit_status_of(decision.verdict.state)};
  if (settings_.has_evaluations && decision.verdict.state != store::State::kCompleted)
    emit(SubmitEvaluations{});
  emit(EndRun{decision.verdict, /*cancels_job=*/stop_.evidence().is_requeued() && !allocation().is_shared});
}

void Machine::on(const LeaveFinished& event) {
  const bool has_worked = event.error.empty();
  if (!has_worked) emit(Note{event.error, /*is_warning=*/true});
  if (early_requeue_ == EarlyRequeue::kUnderWay) {
    early_requeue_ = has_worked ? EarlyRequeue::kDone : EarlyRequeue::kNotTried;
  } else if (has_worked || stop_.is_told_to_end()) {
    phase_ = Done{has_worked ? std::get<Leaving>(phase_).status : kExitFailed};
  } else {
    decide_again_later();
  }
}

void Machine::decide_again_later() {
  phase_ = BackingOff{now_ + back_off(++attempt_.failed_decisions, std::chrono::seconds(30))};
}

}  // namespace run::supervisor
