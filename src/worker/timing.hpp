#pragma once

#include <algorithm>

#include "config/config.hpp"
#include "worker/hang.hpp"

namespace run::worker {

// How long the lead waits for the workers to report their ranks gone, once it has aborted the attempt.
constexpr Duration kAbortTimeout = std::chrono::seconds(60);

// The times that the lead and its workers keep.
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

  // A worker gives its lead up, and kills its ranks, before the lead gives it up and a successor can start.
  Duration lease() const { return heartbeat - tick; }

  Duration arrival;
  Duration heartbeat;
  Duration stop;
  Watchdog::Limits limits;
  Duration tick;
};

}  // namespace run::worker
