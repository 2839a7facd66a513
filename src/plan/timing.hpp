#pragma once

#include <algorithm>

#include "config/config.hpp"

namespace run::plan {

// How long the coordinator waits, after it aborts an attempt, for the workers to report that their ranks have
// exited.
constexpr Duration kAbortTimeout = std::chrono::seconds(60);

// The limits of recovery.hang_timeout, start_timeout and silence_timeout.
struct HangLimits {
  std::optional<Duration> hang;
  std::optional<Duration> start;
  std::optional<Duration> silence;
};

// The time-outs of the supervisor, the coordinator and the workers.
struct Timing {
  Duration arrival{};
  Duration heartbeat{};
  Duration stop{};
  HangLimits limits;
  std::optional<Duration> storage;

  static Timing of(const config::Config& config) {
    Timing timing{config.duration("launch.timeout"),
                  config.duration("recovery.heartbeat_timeout"),
                  config.duration("recovery.stop_timeout"),
                  {config.limit("recovery.hang_timeout"), config.limit("recovery.start_timeout"),
                   config.limit("recovery.silence_timeout")},
                  config.limit("recovery.storage_timeout")};
    // If steps are read from logs or event files, a wrong pattern would never find the first step. So a
    // missing first step counts as a hang only if there is also no output for start_timeout.
    if (!timing.limits.silence &&
        (!config.list("metrics.from_log").empty() || config.has("metrics.from_tensorboard")))
      timing.limits.silence = timing.limits.start;
    return timing;
  }

  // The time between two heartbeats: a fifth of the shortest time-out.
  Duration tick() const {
    const Duration shortest = std::min({heartbeat, stop, limits.hang.value_or(stop),
                                        limits.start.value_or(stop), limits.silence.value_or(stop)});
    return std::max(shortest / 5, Duration(20));
  }

  // A peer that has been silent for this long has missed a heartbeat.
  Duration late() const { return tick() * 3 / 2; }

  // These three expire in this order. So a disconnected worker kills its ranks before the coordinator or the
  // supervisor declares it lost, and before another attempt can start.
  Duration worker_lease() const { return heartbeat - tick(); }
  Duration worker_timeout() const { return heartbeat; }
  Duration coordinator_timeout() const { return heartbeat * 3 / 2; }
};

}  // namespace run::plan
