#include "coordinator/watchdog.hpp"

#include <fmt/format.h>
#include <algorithm>

namespace run::coordinator {

std::optional<std::string> Watchdog::tick(Duration elapsed, const protocol::Heartbeat& all) {
  unexcused_ = all.busy ? Duration::zero() : unexcused_ + elapsed;
  silent_ = std::exchange(output_, all.output) != all.output ? Duration::zero() : silent_ + elapsed;
  const auto over = [&](const std::optional<Duration>& limit, Duration waited) {
    return limit && std::min(waited, unexcused_) >= *limit;
  };
  const auto say = [](const char* what, const std::optional<Duration>& limit) {
    return fmt::format("{} for {}", what, format_duration(limit.value_or(Duration())));
  };
  if (all.quiet_ms) {
    if (over(limits_.hang, Duration(*all.quiet_ms))) return say("no step", limits_.hang);
  } else if (!all.step && all.client) {
    if (over(limits_.start, unexcused_)) return say("no first step", limits_.start);
  } else if (all.lost_stepper && over(limits_.hang, silent_)) {
    return say("the process that made its steps has died, and there was no output", limits_.hang);
  } else if (over(limits_.silence, silent_)) {
    return say("no output", limits_.silence);
  }
  return std::nullopt;
}

void add_heartbeat(protocol::Heartbeat& all, const protocol::Heartbeat& one) {
  all.client |= one.client;
  if (one.first_step) all.first_step = std::min(all.first_step.value_or(INT64_MAX), *one.first_step);
  all.step = std::max(all.step, one.step);
  all.quiet_ms = std::max(all.quiet_ms, one.quiet_ms);
  all.busy |= one.busy;
  all.lost_stepper |= one.lost_stepper;
  all.saving |= one.saving;
  all.saving_step = std::max(all.saving_step, one.saving_step);
  all.output += one.output;
  if (!all.finished) all.finished = one.finished;
}

}  // namespace run::coordinator
