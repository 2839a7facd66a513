#include "coordinator/machine.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/signals.hpp"
#include "diagnose/faults.hpp"

namespace run::coordinator {

Machine::Machine(Settings settings, int attempt)
    : settings_(std::move(settings)),
      members_(settings_.job_step),
      attempt_(new_attempt(attempt)),
      deadline_(settings_.timing.arrival) {}

Machine::Attempt Machine::new_attempt(int number) const {
  return {number, StepBarrier(settings_.checkpoint_every, settings_.timing.tick()),
          Watchdog(settings_.timing.limits, settings_.ranks(), settings_.resumable)};
}

std::vector<Machine::Effect> Machine::handle(Time now, const Event& event) {
  now_ = now;
  if (!std::exchange(is_open_, true)) {
    tell_supervisor(protocol::Arrive{.host = settings_.host});
    open_attempt();
  }
  if (!is<Done>()) std::visit([this](const auto& one) { on(one); }, event);
  if (now_ >= deadline_) on_deadline();
  if (now_ >= attempt_.barrier.due()) advance_barrier();
  return std::exchange(effects_, {});
}

void Machine::enter(Phase phase, std::optional<Duration> timeout) {
  if (phase.index() != phase_.index()) entered_at_ = now_;
  phase_ = std::move(phase);
  deadline_ = timeout ? now_ + *timeout : kNever;
}

void Machine::tell_supervisor(protocol::Message message) {
  if (settings_.is_supervised && !has_lost_supervisor_) emit(ToSupervisor{std::move(message)});
}

void Machine::on(const Tick& tick) {
  const plan::Timing& timing = settings_.timing;
  if (tick.late > timing.worker_lease() / 2) stalled_at_ = now_;
  if (now_ < next_tick_) return now_ >= next_loss_ ? lose_silent_workers() : void();
  next_tick_ = now_ + timing.tick();
  tell_supervisor(attempt_.seen);
  lose_silent_workers();
  if (is<Running, Stopping, WaitingForCause>()) note_progress();
  if (is<Running, Stopping>() && settings_.is_monitored) watch_samples();
  if (is<Running>() && settings_.is_monitored) watch_for_slow_ranks();
  if (!is<GatheringWorkers, Idle, Done>()) watch_storage();
  // Time spent saving does not count against recovery.stop_timeout: an earlier save may hold up the last one.
  if (is<Stopping>() && is_saving()) deadline_ += timing.tick();
  if (const auto* waiting = std::get_if<WaitingForCause>(&phase_)) {
    wait_for_cause(*waiting);
  } else if (is<Running, Stopping>()) {
    watch_ranks();
  }
}

void Machine::on_deadline() {
  deadline_ = kNever;
  if (is<GatheringWorkers>()) return fail_to_gather();
  if (is<DumpingStacks>()) return conclude_from_stacks();
  if (is<WaitingForSignals>()) return close();
  if (const auto* idle = std::get_if<Idle>(&phase_)) return release_workers({idle->status});
  if (is<Stopping>()) {
    // A save that has begun gets whatever time the job has left.
    if (is_saving()) return enter(Stopping{}, settings_.timing.tick());
    emit(Note{
        fmt::format("the program has not stopped in {}, and is killed; recovery.stop_timeout gives it longer",
                    format_duration(settings_.timing.stop))});
    record(store::event::overdue());
    abort(/*at_once=*/true);
  } else if (is<Aborting>()) {
    // These workers could not kill their ranks, as when a GPU is stuck.
    for (const ConnectionId id : members_.in_attempt()) {
      if (members_.at(id).heartbeat.stalled_on.empty()) record_lost(members_.at(id).arrival.host);
    }
    close();
  }
}

void Machine::on(const FromWorker& event) {
  const auto* arrival = std::get_if<protocol::Arrive>(&event.message);
  Member* member = members_.find(event.id);
  if (member == nullptr) return arrival != nullptr ? admit(event.id, *arrival) : emit(Disconnect{event.id});
  member->contact.hear(now_, settings_.timing.late());
  std::visit([&](const auto& message) { on(*member, message); }, event.message);
}

void Machine::on(const FromSupervisor& event) {
  supervisor_contact_.hear(now_, settings_.timing.late());
  const auto end_attempt = [&] {
    attempt_.partial_signal.reset();
    stop("the supervisor ended the attempt");
  };
  std::visit(Overloaded{[&](const protocol::Arrive& arrival) { supervisor_host_ = arrival.host; },
                        [&](const protocol::Stop&) { end_attempt(); },
                        [&](const protocol::Abort&) {
                          end_attempt();
                          abort(/*at_once=*/true);
                        },
                        [&](const protocol::MoveFrom& node) {
                          node.is_faulty ? replace_faulty_gpu() : move_from(node);
                        },
                        [&](const protocol::Begin& begin) {
                          const auto* idle = std::get_if<Idle>(&phase_);
                          if (idle == nullptr || !idle->can_restart) return;
                          attempt_ = new_attempt(begin.attempt);
                          open_attempt();
                          prepare();
                        },
                        [&](const protocol::Finish& finish) {
                          if (is<Idle>()) release_workers(finish);
                        },
                        [](const auto&) {}},
             event.message);
}

void Machine::on(const SupervisorClosed& event) {
  has_lost_supervisor_ = true;
  if (const auto* idle = std::get_if<Idle>(&phase_)) return release_workers({idle->status});
  // No one has asked for this stop, so a supervisor that is still alive goes on with the run.
  stop("the coordinator lost its supervisor: " + event.reason, cause::kNodeLost);
  // The supervisor may be alive behind a broken network, and about to start another attempt.
  if (event.timed_out) abort(/*at_once=*/true);
}

// Gathering workers

void Machine::open_attempt() {
  emit(OpenAttempt{attempt_.number});
  if (settings_.job_step.step) record(store::event::leading(*settings_.job_step.step, settings_.host));
}

void Machine::admit(ConnectionId id, const protocol::Arrive& arrival) {
  if (const auto objection = members_.add(id, arrival, now_)) {
    emit(Note{fmt::format("turned away a worker on {}: {}", arrival.host, *objection), /*is_warning=*/true});
    return emit(Disconnect{id});
  }
  if (members_.is_complete()) emit(StopListening{});
  if (!is<GatheringWorkers>()) return;
  if (arrival.worker == 0) rank_zero_ = arrival;
  if (!first_arrival_) first_arrival_ = arrival;
  if (arrival.settings != first_arrival_->settings) {
    return fail(
        {.cause = cause::kSetup,
         .host = arrival.host,
         .detail = fmt::format("worker {} on {} has other settings than worker {} on {}", arrival.worker,
                               arrival.host, first_arrival_->worker, first_arrival_->host),
         .hint = "start all with the same config and arguments, from the same folder; only [launch] may "
                 "differ"});
  }
  if (!members_.is_complete()) return;
  if (members_.size() > 1) {
    emit(Note{fmt::format("all {} workers have arrived; the master is {}:{}", members_.size(),
                          rank_zero_.master_addr, rank_zero_.master_port)});
  }
  prepare();
}

// Running

void Machine::on(Member& member, const protocol::Heartbeat& heartbeat) {
  emit(Send{member.id, protocol::HeartbeatReply{heartbeat.sent_us}});
  if (heartbeat.missed_reply) member.contact.note_trouble(now_);
  if (!member.is_in_attempt) return;
  note_breakpoints(std::exchange(member.heartbeat, heartbeat), heartbeat);
  protocol::Heartbeat& seen = attempt_.seen;
  const bool is_news = (heartbeat.client && !seen.client) || (heartbeat.step && !seen.step);
  add_heartbeat(seen, {.client = heartbeat.client,
                       .first_step = heartbeat.first_step,
                       .step = heartbeat.step,
                       .finished = heartbeat.finished});
  if (heartbeat.step_age_ms)
    attempt_.stepped_at = std::max(attempt_.stepped_at, now_ - Duration(*heartbeat.step_age_ms));
  if (seen.step) attempt_.barrier.note_step(now_, *seen.step);
  note_gpu_trouble(member);
  if (!is_news) return;
  note_progress();
  tell_supervisor(seen);
}

void Machine::on(Member& /*member*/, const protocol::Metrics& metrics) {
  const Json line = parse_json(metrics.line);
  if (!line.is_object() || !line.value("step", Json()).is_number_integer()) return;
  metrics.is_written ? compare_with_siblings(line) : on(Logged{line, metrics.loss_is_finite});
}

void Machine::on(const Logged& event) {
  emit(WriteMetrics{event.line, event.loss_is_finite});
  compare_with_siblings(event.line);
  if (event.loss_is_finite != false || std::exchange(attempt_.has_warned_of_nan, true)) return;
  const Fault fault = diagnose::divergence_at(event.line.at("step"));
  if (settings_.fails_on_nan) return fail(fault);
  emit(Note{fault.detail + "; " + fault.hint, /*is_warning=*/true});
}

void Machine::compare_with_siblings(const Json& line) {
  if (attempt_.stops_early) emit(CompareWithSiblings{line, attempt_.progress.planned_last_step()});
}

// If the attempt is ending for another reason, the next one makes the comparison again.
void Machine::on(const Pruned& event) {
  if (!is<Running>()) return;
  emit(Note{"stopping: " + event.reason.detail});
  tell_supervisor(event.reason);
  stop(event.reason);
}

void Machine::on(Member& /*member*/, const protocol::LastStep& last) {
  if (auto event = attempt_.progress.last_step(last.step)) record(std::move(*event));
}

void Machine::on(const Followed& event) {
  if (event.progress.step != attempt_.followed.progress.step) attempt_.stepped_at = now_;
  attempt_.followed = event;
  if (auto last = attempt_.progress.last_step(event.progress.last_step.value_or(0))) record(std::move(*last));
  note_progress();
}

// Adds the steps read from the program's log or event files. They count for progress and hang detection, but
// not for stopping together, since such a program does not use the client.
protocol::Heartbeat Machine::with_followed_steps(protocol::Heartbeat heartbeat) const {
  if (heartbeat.step) return heartbeat;
  const auto& [progress, quiet] = attempt_.followed;
  std::tie(heartbeat.first_step, heartbeat.step) = std::tie(progress.first_step, progress.step);
  if (quiet && !attempt_.is_told_to_stop) heartbeat.quiet_ms = quiet->count();
  return heartbeat;
}

void Machine::note_progress(bool is_last) {
  const Duration age = now_ - attempt_.started_at.value_or(now_);
  for (store::Event& event :
       attempt_.progress.update(with_followed_steps(attempt_.seen), age, now_ - attempt_.stepped_at, is_last))
    record(std::move(event));
}

protocol::Heartbeat Machine::sum_of_heartbeats() const {
  protocol::Heartbeat all = attempt_.seen;
  for (const Member& member : members_.all()) add_heartbeat(all, member.heartbeat);
  return all;
}

void Machine::watch_ranks() {
  const plan::Timing& timing = settings_.timing;
  const protocol::Heartbeat all = with_followed_steps(sum_of_heartbeats());
  if (const auto straggler = attempt_.saves.straggler(); straggler && all.finished) {
    return fail({.cause = cause::kCheckpoint,
                 .rank = all.finished,
                 .detail = fmt::format("rank {} exited while others wait for it in the checkpoint of step {}",
                                       *all.finished, straggler->step),
                 .hint = diagnose::kEnterHint});
  }
  // A lost node stalls the others too, and is the better explanation.
  if (may_have_lost_node()) return;
  if (attempt_.disk_calls > 0) attempt_.watchdog.reset_timers();
  if (all.saving_step && Duration(all.quiet_ms.value_or(0)) > timing.limits.hang.value_or(kNever) / 3)
    emit(MeasureSaves{});
  const bool is_stalled = attempt_.storage.stalled_for > Duration::zero();
  if (const auto overdue = attempt_.watchdog.tick(is_stalled ? Duration::zero() : timing.tick(), all))
    dump_stacks(*overdue);
}

// Stopping

void Machine::on(Member& member, const protocol::Stop& stop) {
  const std::string& host = member.arrival.host;
  const std::string reason = fmt::format("the worker on {} got {}", host, signal_name(stop.signal));
  const bool all_got_it = members_.note_signal(member) == members_.expected();
  if (all_got_it) attempt_.partial_signal.reset();
  // srun ends the job step when a task exits, so a signal this early usually means that a task has exited.
  if (is<GatheringWorkers>()) {
    return fail(
        {.cause = cause::kArrival,
         .host = members_.missing_hosts().empty() ? "" : members_.missing_hosts().front(),
         .detail = fmt::format("{} before all workers had arrived; missing: {}", reason, members_.missing()),
         .hint = "a missing worker may have said why in the job's log",
         .blame = Blame::kMaybe});
  }
  if (members_.signalled() == 1) tell_supervisor(stop);
  if (is_before_abort() && !attempt_.is_told_to_stop && settings_.is_supervised && !all_got_it &&
      !Signals::is_warning(stop.signal)) {
    attempt_.partial_signal = {.cause = cause::kSignal,
                               .host = host,
                               .detail = reason + ", and the others did not",
                               .hint = "the node may be shutting down",
                               .blame = Blame::kMaybe};
  }
  this->stop(reason);
  give_up_job_step();
}

void Machine::on(Member& member, const protocol::Abort& /*abort*/) {
  members_.note_signal(member);
  stop(fmt::format("the worker on {} was told to end at once", member.arrival.host));
  abort(/*at_once=*/true);
  give_up_job_step();
}

void Machine::stop(Fault reason) {
  if (!is_before_abort() || std::exchange(attempt_.is_told_to_stop, true)) return;
  if (!reason.step) reason.step = attempt_.seen.step;
  record(store::event::fault(reason));
  // Where Slurm signals the ranks too, they may have exited with 0 before they could be asked to.
  attempt_.was_cut_short |= !attempt_.started_at || (!attempt_.seen.step && members_.signalled() > 0);
  if (!attempt_.started_at) return abort(/*at_once=*/false);
  if (is<Running>()) enter(Stopping{}, settings_.timing.stop);
  attempt_.barrier.ask_to_stop(now_);
}

}  // namespace run::coordinator
