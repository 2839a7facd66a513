#include "worker/machine.hpp"

#include "base/error.hpp"
#include "base/signals.hpp"

namespace run::worker {

std::vector<Machine::Effect> Machine::handle(Time now, const Event& event) {
  now_ = now;
  std::visit([this](const auto& one) { on(one); }, event);
  return std::exchange(effects_, {});
}

Time Machine::next_wake() const {
  const plan::Timing& timing = settings_.timing;
  // It waits a little longer than the coordinator, so that the coordinator is the one to say who is missing.
  if (is<Connecting>()) return timing.arrival + std::min<Duration>(timing.arrival, std::chrono::seconds(10));
  return is_connected() ? std::min(next_heartbeat_, heard_at_ + timing.worker_lease()) : kNever;
}

void Machine::on(const Connected& /*event*/) {
  if (!is<Connecting>()) return;
  phase_ = Idle{};
  heard_at_ = now_;
  next_heartbeat_ = now_ + settings_.timing.tick();
  tell(settings_.arrival);
  if (settings_.problem) tell(*settings_.problem);
}

void Machine::on(const Tick& tick) {
  const plan::Timing& timing = settings_.timing;
  // If only this node was frozen, and not the whole job suspended, another attempt may be running by now. So
  // the ranks wait until the coordinator has answered.
  if (tick.late > timing.worker_lease() && is<Running>()) {
    pause_ranks(true);
    next_heartbeat_ = now_;
  }
  if (now_ < next_wake()) return;
  if (is<Connecting>()) return give_up(std::nullopt);
  if (now_ >= heard_at_ + timing.worker_lease()) {
    tell(protocol::LeaseExpired{});
    return give_up("it has not answered for " + format_duration(timing.worker_lease()));
  }
  next_heartbeat_ = now_ + timing.tick();
  if (is_in_attempt()) {
    effects_.emplace_back(TakeHeartbeat{timing.tick()});
  } else {
    send_heartbeat({});
  }
}

void Machine::pause_ranks(bool is_paused) {
  if (std::exchange(are_ranks_paused_, is_paused) != is_paused) effects_.emplace_back(PauseRanks{is_paused});
}

void Machine::send_heartbeat(protocol::Heartbeat heartbeat) {
  uses_client_ |= heartbeat.client;
  heartbeat.missed_reply = now_ - heard_at_ > settings_.timing.late();
  tell(heartbeat);
}

void Machine::on(const FromCoordinator& event) {
  if (!is_connected()) return;
  const auto pass_on = [&] { effects_.emplace_back(ToRanks{event.message}); };
  std::visit(Overloaded{[&](const protocol::HeartbeatReply&) {
                          heard_at_ = now_;
                          pause_ranks(false);
                        },
                        [&](const protocol::Prepare& attempt) {
                          if (!is<Idle>()) return;
                          phase_ = Preparing{};
                          result_.attempt = attempt.attempt;
                          pass_on();
                        },
                        [&](const protocol::Start&) {
                          if (!is<Preparing>()) return;
                          phase_ = Running{};
                          pass_on();
                        },
                        [&](const protocol::Abort&) {
                          if (!is_in_attempt()) return;
                          phase_ = EndingRanks{};
                          pass_on();
                        },
                        [&](const protocol::HashFiles& request) { effects_.emplace_back(ToHasher{request}); },
                        [&](const protocol::Finish& finish) {
                          result_.keep_local = finish.keep_local;
                          exit(finish.status);
                        },
                        [&](const auto&) {
                          if (is_in_attempt()) pass_on();
                        }},
             event.message);
}

void Machine::on(const FromRanks& event) {
  const bool are_gone = std::holds_alternative<protocol::Done>(event.message);
  if (is<Exiting>() && are_gone) phase_ = Done{};
  if (!is_in_attempt()) return;
  if (const auto* heartbeat = std::get_if<protocol::Heartbeat>(&event.message))
    return send_heartbeat(*heartbeat);
  tell(event.message);
  if (are_gone) phase_ = Idle{};
}

void Machine::on(const FromHasher& event) {
  if (is_connected()) tell(event.message);
}

void Machine::on(const Signalled& event) {
  const int signal = event.signal;
  if (Signals::is_warning(signal) && !settings_.resumable.value_or(uses_client_)) {
    // The program cannot resume, so stopping it early would only lose more.
    if (is<Running>()) effects_.emplace_back(PassSignal{signal});
  } else if (is<Connecting>()) {
    exit(kExitInterrupted);
  } else if (is_connected()) {
    // Slurm may send TERM twice, so only these two mean "at once".
    const bool at_once = signal == SIGQUIT || (signal == SIGINT && std::exchange(was_interrupted_, true));
    tell(at_once ? protocol::Message(protocol::Abort{}) : protocol::Stop{signal});
  }
}

void Machine::on(const CoordinatorClosed& event) {
  if (is_connected()) give_up(event.reason);
}

void Machine::give_up(const std::optional<std::string>& reason) {
  result_.lost_coordinator = true;
  exit(kExitFailed);
  effects_.emplace_back(ReportLoss{reason});
}

// Another attempt may be about to start, so ranks that are left get no time to write anything.
void Machine::exit(int status) {
  result_.status = status;
  if (is_in_attempt()) {
    effects_.emplace_back(ToRanks{protocol::Abort{.now = true}});
    phase_ = Exiting{};
  } else {
    phase_ = Done{};
  }
}

}  // namespace run::worker
