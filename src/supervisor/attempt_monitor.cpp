#include "supervisor/attempt_monitor.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace run::supervisor {

Watch::Watch(const Context& run, const Signals& signals, StopMonitor& lookout, store::AttemptLog& log,
             const Fd& listener, const protocol::SupervisorAddress& address, Handlers handlers)
    : run_(run),
      signals_(signals),
      lookout_(lookout),
      log_(log),
      handlers_(std::move(handlers)),
      step_(loop_, listener, address.credentials(log.number()),
            run.config.duration("recovery.heartbeat_timeout"),
            {[this](int signal) {
               lookout_.take_workers_signal(signal);
               lookout_.look();
               react();
             },
             [this] {
               handlers_.uses_client();
               react();
             },
             [this](const Fault& fault) { on_lead_lost(fault); }}) {}

const Step& Watch::run(const Command& command) {
  const Loop::Handle watch = loop_.watch(signals_.fd(), [this] { on_signals(); });
  step_.start(command);
  if (!lookout_.signs().job) lookout_.look();
  react();
  const Duration timeout = run_.config.duration("launch.timeout");
  arrival_timer_ = loop_.after(timeout + std::chrono::seconds(30), [this] { check_arrival(); });
  loop_.run_until([this] { return step_.is_over(); });

  return step_;
}

void Watch::on_signals() {
  while (const auto signal = signals_.next()) {
    if (*signal == SIGCHLD) {
      step_.collect();
      continue;
    }
    lookout_.take_signal(*signal);
    lookout_.look();
    react();
  }
}

void Watch::on_lead_lost(const Fault& fault) {
  note("{}", fault.detail);
  if (!step_.fault()) log_.fault(fault);
  log_.lost(fault.host);
}

// srun can wait without end for a node or for the controller.
void Watch::check_arrival() {
  if (run_.allocation.job_id && !step_.lead_has_called() && !step_id()) step_.abandon();
}

// So that the time of an attempt which dies without a word is still known, to a twentieth.
void Watch::note_alive() {
  const auto now = Clock::now();
  if (now - alive_at_ < (now - began_at_) / 20) return;
  alive_at_ = now;
  log_.alive();
}

void Watch::react() {
  glance_timer_ = loop_.after(lookout_.until_next_glance(), [this] {
    lookout_.glance();
    note_alive();
    react();
  });
  const auto& job = lookout_.signs().job;
  if (job && job->is_running() && job->end_time && std::exchange(end_time_, job->end_time) != job->end_time) {
    log_.time_limit(job->start_time, job->end_time.value_or(0));
    note("job {} may run until {}", run_.job().id,
         format_time(static_cast<double>(job->end_time.value_or(0))));
  }
  const auto reason = lookout_.reason();
  if (!reason) return;
  // After a plain scancel, the time that Slurm leaves is worth a checkpoint.
  const bool now = lookout_.signs().insist || lookout_.signs().request.value_or(store::Request{}).cancel;
  const bool told = step_.stop(now);
  if (std::exchange(cause_, reason->cause) != reason->cause) {
    log_.stopping(*reason);
    const bool by_key = lookout_.signs().signal == SIGINT && !now;
    note("stopping: {}{}", reason->detail, by_key ? "; a second Ctrl-C kills at once" : "");
    if (!told) stop_without_lead();
  }
  if (job && !job->is_running()) handlers_.job_is_ending();
}

// srun answers TERM by killing its tasks outright, so a request to end goes to them through Slurm.
// If Slurm itself is ending the job, they have had it already.
// Before its coordinator has said which step it is, there are no ranks to spare.
void Watch::stop_without_lead() {
  const auto& job = lookout_.signs().job;
  if (job && !job->is_running()) return;
  try {
    if (const auto step = step_id())
      return slurm::Controller(run_.env, -1, StopMonitor::kBrief)
          .signal_steps({fmt::format("{}.{}", run_.job().id, *step)}, SIGTERM);
  } catch (const Error& error) {
    warn("cannot tell the workers to end: {}", error.what());
  }
  step_.signal_child(SIGTERM);
}

std::optional<uint32_t> Watch::step_id() const {
  const store::History history = store::read_history(run_.folder);
  return run_.is_in_place() && !history.attempts.empty() ? history.attempts.back().step : std::nullopt;
}

}  // namespace run::supervisor
