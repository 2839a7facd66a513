#include "coordinator/watchdog.hpp"

#include <fmt/format.h>
#include <algorithm>

namespace run::coordinator {

std::optional<std::string> Watchdog::tick(Duration elapsed, const protocol::Heartbeat& all) {
  since_reset_ = all.busy ? Duration::zero() : since_reset_ + elapsed;
  silent_ = std::exchange(output_, all.output) != all.output ? Duration::zero() : silent_ + elapsed;
  const auto has_expired = [&](const std::optional<Duration>& limit, Duration waited) {
    return limit && std::min(waited, since_reset_) >= *limit;
  };
  const auto describe = [](const char* what, const std::optional<Duration>& limit) {
    return fmt::format("{} for {}", what, format_duration(limit.value_or(Duration())));
  };
  if (all.quiet_ms) {
    if (has_expired(limits_.hang, Duration(*all.quiet_ms))) return describe("no step", limits_.hang);
  } else if (!all.step && all.client) {
    if (has_expired(limits_.start, since_reset_)) return describe("no first step", limits_.start);
  } else if (all.step_process_died && has_expired(limits_.hang, silent_)) {
    return describe("the process that ran its training steps has died, and there was no output",
                    limits_.hang);
  } else if (has_expired(limits_.silence, silent_)) {
    return describe("no output", limits_.silence);
  }
  return std::nullopt;
}

void add_heartbeat(protocol::Heartbeat& all, const protocol::Heartbeat& one) {
  all.client |= one.client;
  if (one.first_step) all.first_step = std::min(all.first_step.value_or(INT64_MAX), *one.first_step);
  all.step = std::max(all.step, one.step);
  all.quiet_ms = std::max(all.quiet_ms, one.quiet_ms);
  all.busy |= one.busy;
  all.step_process_died |= one.step_process_died;
  all.saving |= one.saving;
  all.saving_step = std::max(all.saving_step, one.saving_step);
  all.output += one.output;
  if (!all.finished) all.finished = one.finished;
}

}  // namespace run::coordinator
