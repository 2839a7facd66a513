#include "supervisor/machine.hpp"

#include <fmt/format.h>

#include "base/error.hpp"

namespace run::supervisor {

std::vector<Machine::Effect> Machine::handle(Time now, const Event& event) {
  now_ = now;
  if (!is<Done>()) std::visit([this](const auto& one) { on(one); }, event);
  if ((is<Monitoring, EndingJobStep>() && step_.is_over()) || (is<Monitoring>() && step_.is_idle()))
    begin_deciding();
  return std::exchange(effects_, {});
}

Time Machine::next_wake() const {
  if (is<Done>()) return kNever;
  const auto* monitoring = std::get_if<Monitoring>(&phase_);
  const auto* backing_off = std::get_if<BackingOff>(&phase_);
  return std::min({next_tick_, step_.deadline, abandon_query_at_,
                   monitoring != nullptr ? monitoring->next_query : kNever,
                   backing_off != nullptr ? backing_off->until : kNever});
}

std::optional<int> Machine::exit_status() const {
  const auto* done = std::get_if<Done>(&phase_);
  return done != nullptr ? std::optional(done->status) : std::nullopt;
}

double Machine::wall_time() const {
  return wall_time_at_.second + std::chrono::duration<double>(now_ - wall_time_at_.first).count();
}

void Machine::on(const Tick& /*tick*/) {
  const plan::Timing& timing = settings_.timing;
  if (now_ >= next_tick_) next_tick_ = now_ + timing.heartbeat / 5;
  if (step_.heard_at && now_ - *step_.heard_at > timing.coordinator_timeout())
    lose_coordinator("it has not answered for " + format_duration(timing.coordinator_timeout()),
                     /*was_silent=*/true);
  if (now_ >= step_.deadline) on_job_step_deadline();
  if (now_ >= abandon_query_at_) {
    abandon_query_at_ = kNever;
    emit(AbandonQuery{});
  }
  if (const auto* backing_off = std::get_if<BackingOff>(&phase_);
      backing_off != nullptr && now_ >= backing_off->until)
    begin_deciding();
  auto* monitoring = std::get_if<Monitoring>(&phase_);
  if (monitoring == nullptr || now_ < monitoring->next_query) return;
  // When it is time to stop, only a limit that has just been extended can change that.
  const Duration until_next = stop_.until_next_query(wall_time());
  const bool is_time_to_stop = until_next == Duration::zero();
  monitoring->next_query = is_time_to_stop ? kNever : now_ + until_next;
  is_time_to_stop ? ask({AskSlurm::kBriefly}) : poll();
  // These events tell to within 5 % how long an attempt ran, even if it dies without recording its end.
  if (now_ - attempt_.alive_at < (now_ - attempt_.began_at) / 20) return;
  attempt_.alive_at = now_;
  record(store::event::alive());
}

void Machine::on(const AttemptClaimed& event) {
  const Decision plan = std::get<Starting>(phase_).plan;
  if (!event.number) {
    phase_ = Done{kExitFailed};
    return;
  }
  wall_time_at_ = {now_, event.wall_time};
  stop_.set_start(event.wall_time - event.seconds_used);
  attempt_ = {.number = *event.number,
              .is_in_place = plan.is_in_place,
              .began_at = now_,
              .alive_at = now_,
              .nodes = plan.nodes.empty() ? settings_.rules.nodes.full() : plan.nodes.size(),
              .left_out = plan.left_out};
  if (const auto& fault = settings_.set_up_fault) {
    step_ = {.exit = Exit{kExitFailed}, .fault = fault};
    return begin_deciding();
  }
  if (allocation().job_id)
    emit(Note{fmt::format("attempt {} of {} begins in job {}", attempt_.number, settings_.label,
                          *allocation().job_id)});
  if (attempt_.nodes < settings_.rules.nodes.full()) {
    record(store::event::fewer_nodes(attempt_.nodes));
    emit(Note{fmt::format("it runs on {} of the {} nodes of resources.nodes", attempt_.nodes,
                          settings_.rules.nodes.full())});
  }
  phase_ = Monitoring{kNever};
  stop_.set_earlier_save(event.latest_save);
  if (event.is_resumable) on_resumable();
  if (!plan.is_in_place) {
    // srun can wait forever for a node or for the controller.
    step_ = {.arrival_deadline = now_ + settings_.timing.arrival + std::chrono::seconds(30)};
    emit(StartJobStep{attempt_.number, plan.nodes, must_overlap_});
  } else if (step_.is_idle()) {  // otherwise the job step has just broken, which ends this attempt
    step_.ended.reset();
    emit(ToCoordinator{protocol::Begin{attempt_.number}});
  }
  const bool has_news = std::exchange(has_unexplained_signal_, false);
  if (has_news) return ask({AskSlurm::kBriefly});
  if (!job()) return poll();
  monitor({.wall_time = wall_time()});
}

void Machine::on_resumable() {
  is_resumable_ = true;
  stop_.set_resumable();
  if (settings_.must_allow_requeue && is<Monitoring>()) ask({.allows_requeue = true});
  wake_for_stop();
}

// Call this when the time to stop may have moved closer.
void Machine::wake_for_stop() {
  if (auto* monitoring = std::get_if<Monitoring>(&phase_);
      monitoring != nullptr && monitoring->next_query != kNever)
    monitoring->next_query = std::min(monitoring->next_query, now_ + stop_.until_next_query(wall_time()));
}

void Machine::on(const Signalled& event) {
  stop_.take_signal(event.signal);
  if (stop_.evidence().must_end_at_once && is<Monitoring>()) order_stop(/*at_once=*/true);
  on_signal();
}

// Slurm sends the same signal for every reason, so the controller has to be asked.
void Machine::on_signal() {
  if (is<Monitoring>()) ask({AskSlurm::kBriefly});
  if (is<Deciding, BackingOff>()) begin_deciding();
  has_unexplained_signal_ |= is<Starting>();
}

void Machine::poll() {
  ask({job() ? AskSlurm::kIfEndTimeChanged : AskSlurm::kRoutinely, /*wants_history=*/false,
       job() ? job()->end_time : std::nullopt, /*allows_requeue=*/is_resumable_});
}

void Machine::ask(Query query) {
  if (!asked_at_) {
    asked_at_ = now_;
    if (query.slurm == AskSlurm::kBriefly) abandon_query_at_ = now_ + kBriefTimeout;
    query.allows_requeue &= settings_.must_allow_requeue;
    return emit(query);
  }
  if (query.wants_history || query.slurm == AskSlurm::kBriefly)
    abandon_query_at_ = *asked_at_ + kBriefTimeout;
  if (next_query_) {
    query.slurm = std::max(query.slurm, next_query_->slurm);
    query.wants_history |= next_query_->wants_history;
    if (query.suspect.empty()) query.suspect = next_query_->suspect;
    query.allows_requeue |= next_query_->allows_requeue;
  }
  next_query_ = query;
}

void Machine::note_failures(const Answer& answer) {
  const bool is_silent = !answer.error.empty();
  if (answer.query.slurm != AskSlurm::kNo && std::exchange(is_controller_silent_, is_silent) != is_silent) {
    emit(is_silent ? Note{"Slurm's controller does not answer: " + answer.error, /*is_warning=*/true}
                   : Note{"Slurm's controller answers again"});
  }
  const bool is_refused = !answer.requeue_error.empty();
  // If the controller answers other requests and still fails this one again and again, the site forbids it.
  constexpr int kMostRefusals = 5;
  if (is_refused && !is_silent && answer.query.slurm != AskSlurm::kNo) ++requeue_refusals_;
  if (answer.query.allows_requeue && (!is_refused || requeue_refusals_ >= kMostRefusals))
    settings_.must_allow_requeue = false;
  if (is_refused && !std::exchange(has_warned_of_requeue_, true)) {
    emit(Note{"cannot yet allow Slurm to requeue the job; until then, a follow-up job would be used: " +
                  answer.requeue_error,
              /*is_warning=*/true});
  }
  if (answer.query.slurm != AskSlurm::kNo || answer.query.allows_requeue)
    failed_queries_ = is_silent || (is_resumable_ && settings_.must_allow_requeue) ? failed_queries_ + 1 : 0;
}

void Machine::on(const Answer& answer) {
  wall_time_at_ = {now_, answer.wall_time};
  stop_.take_answer(answer);
  note_failures(answer);
  if (is<Monitoring>()) monitor(answer);  // first, so that its events do not wait behind the next query
  if (is<Monitoring>() && !answer.query.suspect.empty()) finish_move(answer);
  asked_at_.reset();
  abandon_query_at_ = kNever;
  if (const auto next = std::exchange(next_query_, std::nullopt)) return ask(*next);
  if (is<Deciding>()) decide_next(answer);
}

}  // namespace run::supervisor
