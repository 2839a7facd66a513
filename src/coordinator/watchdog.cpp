#include "coordinator/watchdog.hpp"

#include <fmt/format.h>
#include <algorithm>

namespace run::coordinator {

std::optional<std::string> Watchdog::tick(Duration elapsed, const protocol::Heartbeat& all) {
  waited_ = all.busy ? Duration::zero() : waited_ + elapsed;
  silent_ = std::exchange(output_, all.output) != all.output ? Duration::zero() : silent_ + elapsed;
  const auto check = [&](const char* what, const std::optional<Duration>& limit, Duration since_progress) {
    limit_ = limit;
    waited_ = std::min(waited_, since_progress);
    const bool has_expired = limit && waited_ >= *limit;
    return has_expired ? std::optional(fmt::format("{} for {}", what, format_duration(*limit)))
                       : std::nullopt;
  };
  if (all.quiet_ms) return check("no step", limits_.hang, Duration(*all.quiet_ms));
  if (!all.step && all.client) return check("no first step", limits_.start, waited_);
  if (all.step_process_died &&
      limits_.hang.value_or(Duration::max()) <= limits_.silence.value_or(Duration::max()))
    return check("the process that ran its training steps has died, and there was no output", limits_.hang,
                 silent_);
  return check("no output", limits_.silence, silent_);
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
