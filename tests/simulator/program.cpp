#include "program.hpp"

#include "slurm.hpp"

namespace run::simulator {

void Rank::later(Duration delay, Action action) {
  world_.after(delay, [this, state = state_, action = std::move(action)] {
    if (state_ != state || !worker_.is_alive()) return;
    const bool needs_files = state == State::kLoading || state == State::kSaving;
    if (is_frozen || training_.suspensions > 0 || (needs_files && world_.folder.stalls > 0))
      return later(1s, action);
    action();
  });
}

void Rank::take(const protocol::Message& message) {
  const bool listens = !is_frozen && !has_died();
  std::visit(
      Overloaded{[&](const protocol::Prepare& attempt) {
                   if (!attempt.checkpoint.empty()) own_file_ = std::stoll(attempt.checkpoint);
                   worker_.after(world_.between(1ms, 500ms), [this] {
                     if (state_ == State::kNotStarted)
                       report_(protocol::Ready{worker_.node.has_bad_gpu ? "CUDA does not start" : ""});
                   });
                 },
                 [&](const protocol::Start&) { start(); },
                 [&](const protocol::Latest& latest) {
                   if (listens && state_ == State::kLoading && has_client_) load(latest.step);
                 },
                 [&](const protocol::Fence&) {
                   is_fenced_ = true;
                   report_(protocol::Passed{calls_, calls_ == 0 ? std::optional(number_) : std::nullopt});
                 },
                 [&](const protocol::Decision& decision) {
                   is_fenced_ = false;
                   decisions_.push_back(decision);
                   if (state_ == State::kAtFence && listens) leave_step_call();
                   if (!decision.signal) return;
                   is_ending_ = training_.has_stop_signal = true;
                   const bool has_handler = world_.scenario.program == ProgramKind::kOwnFiles &&
                                            calls_ + step_ > own_file_.value_or(0);
                   if (!has_handler && !is_frozen) end(/*was_stopped=*/true);
                 },
                 [&](const protocol::Committed& committed) {
                   if (listens && state_ == State::kSaving && committed.step == step_) on_committed();
                 },
                 [&](const protocol::CheckStorage&) { is_checking_storage_ = true; },
                 [&](const protocol::AskArrivals&) {
                   if (listens && first_step_) send_arrivals();
                 },
                 [&](const protocol::DumpStacks&) {
                   is_held_ = true;
                   report_(protocol::Report{{{number_, worker_.node.name, calls_,
                                              first_step_ ? std::optional(step_) : std::nullopt, is_frozen,
                                              state_ != State::kClosing, "a stack", false, exception_}}});
                 },
                 [&](const protocol::Abort& abort) {
                   is_ending_ = true;
                   worker_.after(world_.between(1ms, abort.now ? 100ms : 5s),
                                 [this] { end(/*was_stopped=*/true); });
                 },
                 [](const auto&) {}},
      message);
}

void Rank::start() {
  state_ = State::kLoading;
  if (!worker_.was_frozen_alone || world_.training == nullptr ||
      world_.training->attempt() <= training_.attempt())
    training_.on_rank_start();
  later(world_.between(500ms, 4s), [this] {
    if (worker_.node.has_bad_gpu)
      return fail(Evidence{1, 0, "RuntimeError: ECC", Symptom::kKnownCause}, Blame::kNode, 0ms);
    if (world_.scenario.program == ProgramKind::kMpi && !training_.is_first_in_step) {
      training_.disturb();
      return fail(Evidence{1, 0, "MPIError: MPI_Init has failed"}, Blame::kNone, 0ms);
    }
    if (!world_.scenario.uses_client()) return load(own_file_);
    has_client_ = true;
    send_heartbeat();
    report_(protocol::AskLatest{});
  });
}

void Rank::load(std::optional<int64_t> step) {
  // A lone node that is cut off goes on writing the program's own files.
  const bool may_be_overtaken =
      world_.scenario.min_nodes == 1 && !world_.scenario.uses_client() && world_.active_faults > 0;
  if (step < world_.folder.newest_valid_checkpoint() && world_.training == &training_ && !may_be_overtaken) {
    throw Violation(fmt::format("attempt {} resumes from step {}, which is not the newest checkpoint",
                                training_.attempt(), step.value_or(0)));
  }
  step_ = step.value_or(0);
  enter_collective();
}

void Rank::enter_collective() {
  state_ = State::kInCollective;
  training_.on_rank_in_collective();
}

void Rank::finish_step() {
  ++step_;
  quiet_ = {};
  training_.note_step(step_);
  if (has_client_) ++calls_;
  if (number_ == 0 && world_.scenario.pruned_at) report_(protocol::Metrics{to_line({{"step", step_}})});
  if (has_client_ && !first_step_) {
    first_step_ = step_;
    send_heartbeat();
  }
  state_ = State::kAtFence;
  if (!has_client_ || !is_fenced_) leave_step_call();
}

void Rank::leave_step_call() {
  const Scenario& scenario = world_.scenario;
  bool saves = scenario.checkpoint_steps > 0 && step_ % scenario.checkpoint_steps == 0;
  for (const protocol::Decision& decision : has_client_ ? decisions_ : std::vector<protocol::Decision>()) {
    saves |= decision.checkpoint && decision.call == calls_;
    stops_now_ |= decision.stop && decision.call <= calls_;
  }
  std::erase_if(decisions_, [&](const protocol::Decision& decision) { return decision.call <= calls_; });
  stops_now_ |= !has_client_ && training_.has_stop_signal;
  if (!saves && step_ < world_.last_step && (has_client_ || !stops_now_))
    return stops_now_ ? end(/*was_stopped=*/true) : enter_collective();
  state_ = State::kSaving;
  later(world_.between(100ms, 1s), [this] {
    if (has_client_) return report_(protocol::Saved{step_, number_, training_.size()});
    if (number_ == 0 && world_.training == &training_ && world_.scenario.program == ProgramKind::kOwnFiles)
      world_.folder.checkpoints.push_back({step_});
    on_committed();
  });
}

void Rank::on_committed() {
  quiet_ = {};
  if (step_ < world_.last_step) return stops_now_ ? end(/*was_stopped=*/true) : enter_collective();
  world_.has_reached_last_step = has_finished_ = true;
  end(stops_now_ || is_ending_);
}

void Rank::fail(std::optional<Evidence> evidence, Blame blame, Duration delay) {
  if (has_died()) return;
  state_ = State::kClosing;
  is_frozen = false;
  if (evidence && evidence->symptom < Symptom::kPeerClosed) exception_ = evidence->exception;
  training_.on_rank_death();
  later(delay, [this, evidence, blame] {
    if (is_held_) return;
    has_finished_ = !evidence && !is_ending_;
    if (evidence && !is_ending_) {
      report_(Fault{.cause = evidence->signal != 0 ? cause::kSignal : cause::kExit,
                    .rank = number_,
                    .host = worker_.node.name,
                    .detail = fmt::format("rank {} failed: {}", number_, evidence->exception),
                    .step = first_step_ ? std::optional(step_) : std::nullopt,
                    .blame = blame,
                    .evidence = *evidence});
    }
    end(is_ending_);
  });
}

void Rank::end(bool was_stopped) {
  if (std::exchange(state_, State::kGone) == State::kGone) return;
  send_heartbeat();
  report_(protocol::Done{was_stopped});
  if (!stops_now_ && step_ < world_.last_step) training_.on_rank_death();
  training_.check_end();
}

void Rank::tick(Duration elapsed) {
  send_heartbeat();
  quiet_ += elapsed;
}

void Rank::send_arrivals() {
  protocol::RankArrivals own{.rank = number_, .step_us = 100'000};
  for (uint64_t collective = 0; collective < 5; ++collective)
    own.arrivals.push_back({.collective = collective, .at_us = worker_.node.is_slow ? 50'000 : 0});
  report_(protocol::Arrivals{{own}});
}

void Rank::send_heartbeat() {
  const bool is_saving = has_client_ && state_ == State::kSaving;
  is_checking_storage_ &= world_.folder.stalls > 0;
  report_(protocol::Heartbeat{
      .client = has_client_,
      .first_step = first_step_,
      .step = first_step_ ? std::optional(step_) : std::nullopt,
      .quiet_ms = first_step_ && state_ != State::kGone ? std::optional(quiet_.count()) : std::nullopt,
      .saving_step = is_saving ? std::optional(step_) : std::nullopt,
      .output = step_,
      .finished = has_finished_ ? std::optional(number_) : std::nullopt,
      .stalled_on = is_checking_storage_ ? kRunDir : "",
      .frozen = is_frozen && is_running() ? 1 : 0,
      .gpu_trouble = worker_.node.has_sick_gpu
                         ? std::optional(protocol::GpuTrouble{number_, "it needs a reset", true})
                         : std::nullopt});
}

Rank& Training::add_rank(Process& worker, int number, Rank::Report report) {
  return *(ranks_.at(static_cast<size_t>(number)) =
               &world_.make<Rank>(world_, *this, worker, number, std::move(report)));
}

std::vector<Rank*> Training::running_ranks() const {
  std::vector<Rank*> running = ranks_;
  std::erase_if(running, [](const Rank* rank) { return rank == nullptr || !rank->is_running(); });
  return running;
}

void Training::check_follows(const Training& before) const {
  if (before.attempt_ > attempt_)
    throw Violation(fmt::format("attempt {} starts a rank after attempt {} has", attempt_, before.attempt_));
  // Nothing can end the ranks of a frozen worker, or of a run on one node that is cut off. Their commits are
  // refused, since the attempt has a successor.
  // The same holds for a few seconds if a node is lost right around another fault of a node or a connection,
  // and for the first node if it is cut off once the other nodes' ranks have finished.
  int new_faults = world_.now() - world_.lost_connection_at < world_.scenario.timing.heartbeat ? 1 : 0;
  for (const Node& one : world_.nodes) {
    if (world_.now() - one.changed_at < 3 * world_.scenario.timing.heartbeat)
      new_faults += one.has_fault_upon_fault ? 2 : 1;
  }
  if (new_faults >= 2) return;
  for (const Rank* rank : before.running_ranks()) {
    const bool is_left_alone = before.has_early_exit && rank->worker().node.has_had_fault &&
                               &rank->worker().node == &before.ranks_.front()->worker().node;
    if (!rank->worker().was_frozen_alone && before.size() > world_.scenario.tasks_per_node && !is_left_alone)
      throw Violation(fmt::format("attempt {} starts while rank {} of attempt {} still runs", attempt_,
                                  rank->number(), before.attempt_));
  }
}

void Training::on_rank_start() {
  if (world_.training == this) return;
  // A run on one node that is cut off may restart there after it has started elsewhere. It cannot commit.
  if (world_.training != nullptr && world_.training->attempt_ > attempt_ && world_.scenario.nodes == 1 &&
      !ranks_.front()->worker().node.is_reachable())
    return;
  if (world_.training != nullptr) check_follows(*world_.training);
  world_.training = this;
  // A fault that has just ended may not have been noticed yet.
  if (world_.active_faults > 0 || world_.now() - world_.disturbed_at < 30s) disturb();
}

void Training::on_rank_in_collective() {
  if (++in_collective_ == size()) world_.after(world_.scenario.step_time, [this] { run_collective(); });
  if (std::ranges::any_of(ranks_, [](const Rank* rank) { return rank != nullptr && rank->has_died(); }))
    on_rank_death();
}

void Training::run_collective() {
  if (!std::ranges::all_of(ranks_, &Rank::is_in_collective)) return;
  const Node& first = ranks_.front()->worker().node;
  if (suspensions > 0 ||
      !std::ranges::all_of(ranks_, [&](const Rank* rank) { return rank->worker().node.can_talk_to(first); }))
    return world_.after(1s, [this] { run_collective(); });
  in_collective_ = 0;
  ++steps_;
  for (Rank* rank : ranks_) rank->finish_step();
}

void Training::on_rank_death() {
  if (!world_.scenario.peers_notice_death) return;
  for (Rank* rank : ranks_) {
    if (rank == nullptr || !rank->is_in_collective() || !rank->worker().node.is_reachable()) continue;
    world_.after(world_.between(0ms, 20ms), [this, rank] {
      if (rank->is_in_collective() && suspensions == 0)
        rank->fail(Evidence{1, 0, "RuntimeError: Connection closed by peer", Symptom::kPeerClosed},
                   Blame::kNone, world_.between(0ms, 300ms));
    });
  }
}

void Training::note_step(int64_t step) {
  constexpr int kStepsToStop = 5;
  if (disturbances_ == 0 && steps_ > kStepsToStop &&
      step - kStepsToStop > world_.scenario.pruned_at.value_or(INT64_MAX))
    throw Violation("a point trains on long after it was to be pruned");
  last_made_ = step;
  world_.furthest_step = std::max(world_.furthest_step, step);
  world_.busy_at = world_.now();
}

void Training::check_end() {
  // A stop that comes before the first step is a signal, which that step may just outrun.
  if (has_stop_signal && steps_ == 1) return;
  if (disturbances_ > 0 || steps_ == 0 || !running_ranks().empty() ||
      world_.scenario.program == ProgramKind::kPlain)
    return;
  if (world_.folder.newest_valid_checkpoint() != last_made_)
    throw Violation(fmt::format("attempt {} was warned of its end, but has not saved its last step {}",
                                attempt_, last_made_));
}

void Training::check_cause(const store::Attempt& attempt) const {
  if (stall_disturbances > 0 && stall_disturbances == disturbances_ && !attempt.stop &&
      attempt.failure() != nullptr)
    throw Violation("a stalled file system has ended an attempt: " + attempt.failure()->detail);
  if (!expected_ || expected_->second != disturbances_ || attempt.stop) return;
  if (attempt.fault && attempt.fault->cause == cause::kPruned) return;  // that came even earlier
  if (!attempt.fault || attempt.fault->rank != expected_->first)
    throw Violation(fmt::format("rank {} failed first, but the cause is: {}", expected_->first,
                                attempt.fault.value_or(Fault{}).detail));
}

}  // namespace run::simulator
