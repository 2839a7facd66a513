#include "coordinator/watchdog.hpp"

#include <fmt/format.h>
#include <algorithm>

namespace run::coordinator {

std::optional<std::string> Watchdog::tick(Duration elapsed, const protocol::Heartbeat& all) {
  waited_ = all.busy ? Duration::zero() : waited_ + elapsed;
  silent_ = std::exchange(output_, all.output) != all.output ? Duration::zero() : silent_ + elapsed;
  if (auto proof = find_proof(elapsed, all)) return proof;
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

// Slow work looks the same as a hang, however late a step is. Only a rank that cannot go on by itself is
// proof. Ending the attempt early helps only a program that can resume.
std::optional<std::string> Watchdog::find_proof(Duration elapsed, const protocol::Heartbeat& all) {
  constexpr Duration kLongestStop = std::chrono::seconds(4);  // a profiler may stop a process for a moment
  // If all of several ranks are stopped, someone has paused the run on purpose.
  const bool is_frozen = all.frozen > 0 && (all.frozen < ranks_ || ranks_ == 1);
  const bool may_act = limits_.hang && !all.busy && resumable_.value_or(all.client);
  frozen_for_ = is_frozen && may_act ? frozen_for_ + elapsed : Duration::zero();
  if (frozen_for_ < kLongestStop) return std::nullopt;
  return "a rank has stayed stopped for over " + format_duration(kLongestStop);
}

void add_heartbeat(protocol::Heartbeat& all, const protocol::Heartbeat& one) {
  all.client |= one.client;
  if (one.first_step) all.first_step = std::min(all.first_step.value_or(INT64_MAX), *one.first_step);
  all.step = std::max(all.step, one.step);
  all.quiet_ms = std::max(all.quiet_ms, one.quiet_ms);
  all.busy |= one.busy;
  all.frozen += one.frozen;
  all.step_process_died |= one.step_process_died;
  all.saving |= one.saving;
  all.saving_step = std::max(all.saving_step, one.saving_step);
  all.output += one.output;
  if (!all.finished) all.finished = one.finished;
}

}  // namespace run::coordinator
