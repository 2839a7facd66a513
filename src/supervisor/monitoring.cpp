// The supervisor while an attempt runs: it talks to the coordinator, stops the attempt when there is a reason
// to, and makes sure that the job step ends.

#include <fmt/format.h>

#include "base/back_off.hpp"
#include "base/error.hpp"
#include "diagnose/faults.hpp"
#include "supervisor/machine.hpp"
#include "supervisor/requeue.hpp"
#include "supervisor/slow_node.hpp"

namespace run::supervisor {

using namespace std::chrono_literals;

void Machine::on(const FromCoordinator& event) {
  const auto* arrival = std::get_if<protocol::Arrive>(&event.message);
  // Ignore a second coordinator, and one that already counts as lost.
  if (arrival != nullptr ? !step_.coordinator.empty() : !step_.heard_at) return;
  step_.heard_at = now_;
  std::visit(Overloaded{[&](const protocol::Arrive& coordinator) {
                          step_.coordinator = coordinator.host;
                          emit(ToCoordinator{protocol::Arrive{.host = settings_.host}});
                          if (attempt_.stop_order) emit(ToCoordinator{*attempt_.stop_order});
                          // A preemption that began before the workers started has signalled no one. If Slurm
                          // later ends the job without a requeue, that would look like scancel. So ask the
                          // controller now.
                          if (is_resumable_ && job() && !job()->may_requeue) on_signal();
                        },
                        [&](const protocol::Start&) { attempt_.known.began = true; },
                        [&](const protocol::Heartbeat& all) {
                          emit(ToCoordinator{protocol::HeartbeatReply{}});
                          if (all.client && !std::exchange(attempt_.known.uses_client, true) &&
                              settings_.rules.resumable != false)
                            on_resumable();
                        },
                        [&](const protocol::Stop& stop) {
                          stop_.take_workers_signal(stop.signal);
                          on_signal();
                        },
                        [&](const Fault& fault) {
                          // The coordinator records nothing between two attempts.
                          if (step_.ended && fault.blame == Blame::kNode)
                            record(store::event::lost(fault.host));
                          step_.fault = fault;
                        },
                        [&](const protocol::SaveTook& save) { note_save(Duration(save.ms)); },
                        [&](const protocol::MoveFrom& node) { consider_move(node); },
                        [&](const protocol::Stalled& stall) { show_stall(stall.dir); },
                        [&](const protocol::Ended& ended) { on_ended(ended); }, [](const auto&) {}},
             event.message);
}

void Machine::note_save(Duration time) {
  constexpr Duration kFitsAnywhere = 5s;  // so most runs never ask the controller
  stop_.note_save(time);
  if (settings_.has_evaluations) emit(SubmitEvaluations{});
  wake_for_stop();
  if (time > kFitsAnywhere && allocation().batch && !std::exchange(has_asked_for_grace_time_, true))
    emit(AskGraceTime{});
  warn_if_grace_is_short();
}

void Machine::on(const GraceTimeFound& event) {
  grace_time_ = event.time;
  warn_if_grace_is_short();
}

void Machine::warn_if_grace_is_short() {
  if (!grace_time_ || stop_.longest_save() < *grace_time_) return;
  emit(Note{
      fmt::format(
          "a save takes {}, but a preemption would leave this job only {}, and so lose the steps since the "
          "last checkpoint; save more often, or use a partition or QOS with a longer GraceTime",
          format_duration(std::chrono::ceil<std::chrono::seconds>(stop_.longest_save())),
          format_duration(*grace_time_)),
      /*is_warning=*/true});
  grace_time_.reset();
}

void Machine::consider_move(const protocol::MoveFrom& node) {
  if (!job() || !job()->is_running() || stop_.reason() || now_ < attempt_.next_move_check) return;
  Strings usable = hosts_in(job()->nodes);
  std::erase_if(usable, [&](const std::string& host) { return has(attempt_.left_out, host); });
  MoveFacts facts{usable.size() > attempt_.nodes, allocation().batch, stop_.longest_save()};
  if (const auto end = job()->end_time)
    facts.allocation_left = duration_of(static_cast<double>(*end) - wall_time());
  if (!node.is_faulty && !facts.has_spare && attempt_.nodes > settings_.rules.nodes.fewest())
    return keep_node(node.host, "without a spare, it would go on with fewer nodes");
  if (const auto reason = node.is_faulty ? std::nullopt : reason_to_keep(node, facts))
    return keep_node(node.host, *reason);
  attempt_.move = node;
  attempt_.next_move_check = now_ + 1min;
  ask({.slurm = AskSlurm::kRoutinely, .suspect = node.host});
}

void Machine::finish_move(const Answer& answer) {
  if (!attempt_.move || !answer.job || stop_.reason() || !step_.heard_at) return;
  if (answer.can_leave_suspect) return emit(ToCoordinator{*attempt_.move});
  keep_node(answer.query.suspect, "there is no other node for it, or no restart left");
}

void Machine::keep_node(const std::string& host, const std::string& reason) {
  if (!std::exchange(attempt_.has_kept_node, true))
    emit(Note{fmt::format("the run stays on {}: {}", host, reason)});
}

void Machine::show_stall(const std::string& dir) {
  if (dir.empty() && own_comment_) emit(SetComment{*std::exchange(own_comment_, std::nullopt)});
  if (dir.empty() || !job() || !allocation().batch) return;
  // An earlier allocation may have ended during a stall.
  constexpr std::string_view kMark = " (waits for the file system of ";
  own_comment_ = job()->comment.substr(0, job()->comment.find(kMark));
  emit(SetComment{fmt::format("{}{}{})", *own_comment_, kMark, dir)});
}

void Machine::on_ended(const protocol::Ended& ended) {
  step_.ended = ended;
  if (!ended.can_restart) release_workers(/*keep_local=*/ended.status == kExitFailed && is_resumable_);
}

void Machine::release_workers(bool keep_local) {
  const int status = step_.ended.value_or(protocol::Ended{}).status;
  step_.ended = {status, /*can_restart=*/false};
  has_kept_local_dirs_ |= keep_local;
  // After a stop the workers exit with 0, since srun would print any other status as an error.
  emit(ToCoordinator{protocol::Finish{status == kExitInterrupted ? 0 : status, keep_local}});
  // The workers have nothing left to do, unless it is to remove their nodes' folders. A worker whose
  // connection has closed may not know it, and then kills its ranks only when its lease expires.
  const bool has_lost_worker = step_.fault && step_.fault->cause == cause::kNodeLost;
  if (has_lost_worker && step_.fault->blame != Blame::kNode) return abandon_after(settings_.timing.heartbeat);
  if (has_lost_worker && keep_local) return abandon_after(0s);  // srun would wait for the lost node
  abandon_after(keep_local || has_lost_worker ? 1s : 60s);
}

void Machine::on(const CoordinatorClosed& event) {
  if (step_.heard_at) lose_coordinator(event.reason, event.timed_out);
}

void Machine::lose_coordinator(const std::string& reason, bool was_silent) {
  const bool was_released = step_.ended && !step_.ended->can_restart;
  step_.heard_at.reset();
  if (was_released) return;
  const std::string detail = fmt::format("lost the coordinator on {}: {}", step_.coordinator, reason);
  emit(Note{detail});
  has_kept_local_dirs_ = true;
  // The workers have noticed by the time-out too, and have killed their ranks.
  abandon_after(was_silent ? 0s : settings_.timing.heartbeat);
  const Fault fault = was_silent ? diagnose::loss_of_node(step_.coordinator, detail)
                                 : diagnose::loss_of_process(step_.coordinator, detail);
  if (was_silent && !step_.fault && !step_.ended) record(store::event::fault(fault));
  if (was_silent) record(store::event::lost(fault.host));
  if (!step_.fault) step_.fault = fault;
}

void Machine::on(const JobStepExited& event) {
  step_.exit = event.exit;
  step_.deadline = kNever;
  if (event.failure_to_start) step_.fault = event.failure_to_start;
  emit(KillLeftovers{});
}

void Machine::abandon_after(Duration wait) {
  if (!step_.exit && !step_.was_abandoned) step_.deadline = now_ + wait;
}

// srun answers TERM by killing the tasks that it can reach.
void Machine::on_job_step_deadline() {
  step_.deadline = kNever;
  const bool was_asked = std::exchange(step_.was_abandoned, true);
  emit(SignalJobStep{was_asked ? SIGKILL : SIGTERM});
  if (!was_asked) step_.deadline = now_ + 500ms;
}

void Machine::monitor(const Answer& answer) {
  const bool awaits_arrival = step_.coordinator.empty() && now_ < step_.arrival_deadline;
  std::get<Monitoring>(phase_).next_query = std::min(
      {now_ + stop_.until_next_query(answer.wall_time), awaits_arrival ? step_.arrival_deadline : kNever,
       failed_queries_ > 0 ? now_ + back_off(failed_queries_ + 2, 1min) : kNever});
  const bool is_running = job() && job()->is_running();
  if (is_running && step_.allocated_nodes.empty()) step_.allocated_nodes = hosts_in(job()->nodes);
  if (is_running && job()->end_time && std::exchange(attempt_.end_time, job()->end_time) != job()->end_time) {
    const int64_t end = attempt_.end_time.value_or(0);
    record(store::event::time_limit(job()->start_time, end));
    if (!attempt_.is_in_place)
      emit(Note{fmt::format("job {} may run until {}", allocation().job_id.value_or(""),
                            format_time(static_cast<double>(end)))});
  }
  const auto reason = stop_.reason();
  const bool is_overdue = allocation().job_id && now_ >= step_.arrival_deadline;
  if (reason) {
    // After a plain scancel, the ranks use the time before Slurm kills them to save a checkpoint.
    const StopEvidence& evidence = stop_.evidence();
    const bool at_once = evidence.must_end_at_once || evidence.request.value_or(store::Request{}).cancel;
    order_stop(at_once);
    if (std::exchange(attempt_.stop_cause, reason->cause) != reason->cause) {
      record(store::event::stopping(*reason));
      const bool by_key = evidence.signal == SIGINT && !at_once;
      emit(Note{"stopping: " + reason->detail + (by_key ? "; a second Ctrl-C kills at once" : "")});
    }
  }
  // If Slurm itself is ending the job, the workers have had its signal already.
  if (job() && !is_running) return requeue_early(answer);
  if (step_.coordinator.empty() && (reason || is_overdue)) stop_without_coordinator(answer);
}

void Machine::order_stop(bool at_once) {
  const bool was_at_once =
      attempt_.stop_order && std::holds_alternative<protocol::Abort>(*attempt_.stop_order);
  if (was_at_once || (attempt_.stop_order && !at_once)) return;
  attempt_.stop_order = at_once ? protocol::Message(protocol::Abort{}) : protocol::Stop{};
  if (step_.heard_at) emit(ToCoordinator{*attempt_.stop_order});
  if (at_once) abandon_after(5s);  // the coordinator may be stuck on its disk
}

// On SIGTERM srun kills its tasks at once, so the workers are signalled through Slurm instead. If the
// coordinator has not yet recorded its job step, no rank is running, and srun may be signalled directly.
void Machine::stop_without_coordinator(const Answer& answer) {
  if (attempt_.has_signalled_workers) return;
  if (!answer.query.wants_history) return ask({AskSlurm::kNo, /*wants_history=*/true});
  const auto job_step = is_still_ours(answer) ? answer.history.attempts.back().step : std::nullopt;
  step_.arrival_deadline = kNever;
  if (!attempt_.stop_order) return job_step ? void() : abandon_after(0s);
  attempt_.has_signalled_workers = true;
  if (job_step) return emit(SignalWorkers{*job_step});
  emit(SignalJobStep{SIGTERM});
  if (allocation().job_id) abandon_after(5s);  // srun may be waiting for a node that is lost
}

// Requeues before the attempt has ended. Slurm is ending the job, and will kill this process if the ranks
// take long to save.
void Machine::requeue_early(const Answer& answer) {
  if (early_requeue_ != EarlyRequeue::kNotTried || stop_.evidence().is_requeued()) return;
  if (!answer.query.wants_history) return ask({AskSlurm::kNo, /*wants_history=*/true});
  if (!is_still_ours(answer)) return;
  Answer copy = answer;
  const Decision decision = apply_policy(copy);
  if (decision.verdict.action != store::Action::kRequeue) return;
  early_requeue_ = EarlyRequeue::kUnderWay;
  emit(Requeue{job().value_or(slurm::JobState{}), decision});
}

}  // namespace run::supervisor
