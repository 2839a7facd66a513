#pragma once

#include <algorithm>

#include "config/config.hpp"

namespace run::plan {

// How long the coordinator waits for the workers to report their ranks gone, once it has aborted the attempt.
constexpr Duration kAbortTimeout = std::chrono::seconds(60);

struct HangLimits {
  std::optional<Duration> hang;
  std::optional<Duration> start;
  std::optional<Duration> silence;
};

// The times that the coordinator and its workers keep.
struct Timing {
  explicit Timing(const config::Config& config)
      : arrival(config.duration("launch.timeout")),
        heartbeat(config.duration("recovery.heartbeat_timeout")),
        stop(config.duration("recovery.stop_timeout")),
        limits{config.limit("recovery.hang_timeout"), config.limit("recovery.start_timeout"),
               config.limit("recovery.silence_timeout")},
        tick(std::min(heartbeat, stop) / 5) {
    // A pattern with a mistake finds no first step either, so only silence for that long counts as a hang.
    if (!limits.silence &&
        (!config.list("metrics.from_log").empty() || config.has("metrics.from_tensorboard")))
      limits.silence = limits.start;
    for (const auto& limit : {limits.hang, limits.start, limits.silence})
      tick = std::min(tick, limit.value_or(heartbeat) / 5);
    tick = std::max(tick, Duration(20));
  }

  // A worker gives its coordinator up, and kills its ranks, before the coordinator gives it up and a
  // successor can start.
  Duration lease() const { return heartbeat - tick; }

  Duration arrival;
  Duration heartbeat;
  Duration stop;
  HangLimits limits;
  Duration tick;
};

}  // namespace run::plan
