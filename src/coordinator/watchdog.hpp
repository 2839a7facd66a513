#pragma once

#include "plan/timing.hpp"
#include "protocol/messages.hpp"

namespace run::coordinator {

// It counts ticks and reads no clock, so a job that Slurm has suspended does not seem to hang.
class Watchdog {
 public:
  explicit Watchdog(const plan::HangLimits& limits) : limits_(limits) {}

  // Says what is overdue, if anything is. `all` is the sum of the workers' pulses.
  std::optional<std::string> tick(Duration elapsed, const protocol::Heartbeat& all);

  // Starts all waits anew, for work that no step shows.
  void excuse() { unexcused_ = Duration::zero(); }

 private:
  plan::HangLimits limits_;
  Duration unexcused_{};
  Duration silent_{};
  int64_t output_ = 0;
};

void add_heartbeat(protocol::Heartbeat& all, const protocol::Heartbeat& one);

}  // namespace run::coordinator
