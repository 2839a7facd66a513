#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

namespace run::train {

// The learning rate warms up linearly to `peak`, and then follows one of the shapes. A cosine or linear decay
// reaches `floor` at the last step.
struct Schedule {
  enum class Shape : uint8_t { kConstant, kCosine, kLinear, kStep };

  Shape shape;
  double peak;
  double floor = 0;
  int64_t warmup_steps = 0;
  int64_t drop_every = 1;
  double drop_factor = 1;

  // Steps count from 1.
  double rate(int64_t step, int64_t last_step) const {
    if (step <= warmup_steps) return peak * static_cast<double>(step) / static_cast<double>(warmup_steps);
    if (shape == Shape::kConstant) return peak;
    if (shape == Shape::kStep) return peak * std::pow(drop_factor, (step - warmup_steps - 1) / drop_every);
    const double progress =
        static_cast<double>(step - warmup_steps) / static_cast<double>(last_step - warmup_steps);
    if (shape == Shape::kLinear) return floor + ((peak - floor) * (1 - progress));
    return floor + ((peak - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2);
  }
};

}  // namespace run::train
