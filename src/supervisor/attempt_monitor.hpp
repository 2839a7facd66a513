#pragma once

#include "base/signals.hpp"
#include "protocol/supervisor_address.hpp"
#include "supervisor/job_step.hpp"
#include "supervisor/stop_monitor.hpp"

namespace run::supervisor {

// Watches over one attempt: stops it when the lookout sees a reason to, and records that.
class Watch {
 public:
  struct Handlers {
    Loop::Callback uses_client;
    Loop::Callback job_is_ending;  // and may be killed before the attempt has ended
  };

  Watch(const Context& run, const Signals& signals, StopMonitor& lookout, store::AttemptLog& log,
        const Fd& listener, const protocol::SupervisorAddress& address, Handlers handlers);

  // Returns once the attempt is over. Throws an Error if the command cannot start.
  const Step& run(const Command& command);

 private:
  void on_signals();
  void on_lead_lost(const Fault& fault);
  void check_arrival();
  void note_alive();
  void react();
  void stop_without_lead();
  std::optional<uint32_t> step_id() const;

  const Context& run_;
  const Signals& signals_;
  StopMonitor& lookout_;
  store::AttemptLog& log_;
  Handlers handlers_;
  Loop loop_;
  Step step_;
  Loop::Handle glance_timer_;
  Loop::Handle arrival_timer_;
  std::string cause_;  // of the stop
  std::optional<int64_t> end_time_;
  Clock::time_point began_at_ = Clock::now();
  Clock::time_point alive_at_ = began_at_;
};

}  // namespace run::supervisor
