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
  return std::min({next_tick_, step_.deadline, monitoring != nullptr ? monitoring->next_query : kNever,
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
  if (const auto* backing_off = std::get_if<BackingOff>(&phase_);
      backing_off != nullptr && now_ >= backing_off->until)
    begin_deciding();
  auto* monitoring = std::get_if<Monitoring>(&phase_);
  if (monitoring == nullptr || now_ < monitoring->next_query) return;
  monitoring->next_query = kNever;
  ask(job() ? Query{AskSlurm::kIfEndTimeChanged, false, job()->end_time} : Query{AskSlurm::kBriefly});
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
  attempt_ = {.number = *event.number, .is_in_place = plan.is_in_place, .began_at = now_, .alive_at = now_};
  if (const auto& fault = settings_.set_up_fault) {
    step_ = {.exit = Exit{kExitFailed}, .fault = fault};
    return begin_deciding();
  }
  if (allocation().job_id)
    emit(Note{fmt::format("attempt {} of {} begins in job {}", attempt_.number, settings_.label,
                          *allocation().job_id)});
  phase_ = Monitoring{kNever};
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
  if (!job() || has_news) return ask({AskSlurm::kBriefly});
  monitor({.wall_time = wall_time()});
}

void Machine::on_resumable() {
  is_resumable_ = true;
  stop_.set_resumable();
  if (std::exchange(settings_.must_allow_requeue, false)) emit(AllowRequeue{});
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

void Machine::ask(Query query) {
  if (!std::exchange(is_asking_, true)) return emit(query);
  if (next_query_) {
    query.slurm = std::max(query.slurm, next_query_->slurm);
    query.wants_history |= next_query_->wants_history;
  }
  next_query_ = query;
}

void Machine::on(const Answer& answer) {
  wall_time_at_ = {now_, answer.wall_time};
  stop_.take_answer(answer);
  const bool is_silent = !answer.error.empty();
  if (answer.query.slurm != AskSlurm::kNo && std::exchange(is_controller_silent_, is_silent) != is_silent) {
    emit(is_silent ? Note{"Slurm's controller does not answer: " + answer.error, /*is_warning=*/true}
                   : Note{"Slurm's controller answers again"});
  }
  if (is<Monitoring>()) monitor(answer);  // first, so that its events do not wait behind the next query
  is_asking_ = false;
  if (const auto next = std::exchange(next_query_, std::nullopt)) return ask(*next);
  if (is<Deciding>()) decide_next(answer);
}

}  // namespace run::supervisor
