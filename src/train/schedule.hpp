#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

namespace run::train {

// A linear warm-up to `peak`, then half a cosine down to `floor` at the last step.
struct Schedule {
  double peak;
  double floor;
  int64_t warmup_steps;
  int64_t steps;

  // Steps count from 1.
  double rate(int64_t step) const {
    if (step <= warmup_steps) return peak * static_cast<double>(step) / static_cast<double>(warmup_steps);
    const double progress =
        static_cast<double>(step - warmup_steps) / static_cast<double>(steps - warmup_steps);
    return floor + ((peak - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2);
  }
};

}  // namespace run::train
