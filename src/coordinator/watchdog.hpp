#pragma once

#include "plan/timing.hpp"
#include "protocol/messages.hpp"

namespace run::coordinator {

// Detects hangs. It counts ticks and reads no clock, so a job that Slurm has suspended does not seem to hang.
class Watchdog {
 public:
  // If `resumable` is unset, a program is resumable if it uses the client.
  Watchdog(const plan::HangLimits& limits, int ranks, std::optional<bool> resumable)
      : limits_(limits), ranks_(ranks), resumable_(resumable) {}

  // Returns which time-out has expired, or what proves a hang before that. `all` is the sum of the workers'
  // heartbeats. Time that is left out of `elapsed` does not count, even if the heartbeats show it.
  std::optional<std::string> tick(Duration elapsed, const protocol::Heartbeat& all);

  // Restarts all time-outs. Call it while there is work that does not show as steps, such as a commit.
  void reset_timers() { waited_ = Duration::zero(); }

  // How long the ranks have made no progress, once that is a quarter of the time-out that applies.
  std::optional<Duration> long_wait() const {
    return limit_ && waited_ >= *limit_ / 4 ? std::optional(waited_) : std::nullopt;
  }

 private:
  std::optional<std::string> find_proof(Duration elapsed, const protocol::Heartbeat& all);

  plan::HangLimits limits_;
  int ranks_;
  std::optional<bool> resumable_;
  Duration frozen_for_{};
  std::optional<Duration> limit_;  // the one that applied at the last tick
  Duration waited_{};
  Duration silent_{};
  int64_t output_ = 0;
};

void add_heartbeat(protocol::Heartbeat& all, const protocol::Heartbeat& one);

}  // namespace run::coordinator
