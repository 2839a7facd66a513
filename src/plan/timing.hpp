#pragma once

#include <algorithm>

#include "config/config.hpp"

namespace run::plan {

// How long the coordinator waits for the workers to report their ranks gone, once it has aborted the attempt.
constexpr Duration kAbortTimeout = std::chrono::seconds(60);

// The limits of recovery.hang_timeout, start_timeout and silence_timeout.
struct HangLimits {
  std::optional<Duration> hang;
  std::optional<Duration> start;
  std::optional<Duration> silence;
};

// The time-outs that the supervisor, the coordinator and the workers keep.
struct Timing {
  Duration arrival{};
  Duration heartbeat{};
  Duration stop{};
  HangLimits limits;

  static Timing of(const config::Config& config) {
    Timing timing{config.duration("launch.timeout"),
                  config.duration("recovery.heartbeat_timeout"),
                  config.duration("recovery.stop_timeout"),
                  {config.limit("recovery.hang_timeout"), config.limit("recovery.start_timeout"),
                   config.limit("recovery.silence_timeout")}};
    // A pattern with a mistake finds no first step either, so only silence for that long counts as a hang.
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

  // These three expire in this order. So a worker that is cut off kills its ranks before the coordinator or
  // the supervisor gives it up, and before another attempt can start.
  Duration worker_lease() const { return heartbeat - tick(); }
  Duration worker_timeout() const { return heartbeat; }
  Duration coordinator_timeout() const { return heartbeat * 3 / 2; }
};

}  // namespace run::plan
