#pragma once

#include <optional>

#include "base/units.hpp"

namespace run::worker {

// Learns how long a rank's training steps usually take.
class StepRhythm {
 public:
  void add_step(Clock::time_point now) {
    if (last_) {
      const Seconds gap = now - *last_;
      usual_ = usual_ ? *usual_ + (gap - *usual_) / 16 : gap;
    }
    last_ = now;
  }

  // This is only a reason to look at the rank, which may be doing slow work.
  bool is_far_overdue(Duration quiet) const { return last_ && quiet > 3 * usual_.value_or(Seconds::zero()); }

 private:
  using Seconds = std::chrono::duration<double>;

  std::optional<Clock::time_point> last_;
  std::optional<Seconds> usual_;  // a moving average
};

}  // namespace run::worker
