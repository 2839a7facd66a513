#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace run::train {

// What the loss is multiplied by in fp16, so that small gradients do not vanish. It follows PyTorch's
// GradScaler.
struct LossScale {
  static constexpr int64_t kGrowthSteps = 2000;
  static constexpr double kSmallest = 0x1p-24;  // a gradient that overflows even then is broken

  double value = 65536;
  int64_t finite_steps = 0;  // in a row, since it last changed

  void update(bool overflowed) {
    finite_steps = overflowed ? 0 : finite_steps + 1;
    if (overflowed) value /= 2;
    if (finite_steps == kGrowthSteps) *this = {std::min(value * 2, 0x1p100), 0};
  }
};

// How far training has come. With the seed, it decides the data, the random numbers and the rates from here
// on.
struct Position {
  int64_t step = 0;
  // The position in the sample order. It is not step times batch size if a resume has changed the batch size.
  int64_t samples = 0;
  LossScale loss_scale;
};

// Returns the step at which the first limit is reached. A batch may span two epochs, so all batches are full.
inline int64_t last_step(const Position& now, std::optional<int64_t> steps, std::optional<int64_t> epochs,
                         int64_t data_size, int64_t batch_size) {
  int64_t wanted = 0;
  if (!epochs || __builtin_mul_overflow(*epochs, data_size, &wanted)) return steps.value_or(INT64_MAX);
  const int64_t left = std::max<int64_t>(0, wanted - now.samples);
  return std::min(steps.value_or(INT64_MAX),
                  now.step + (left / batch_size) + (left % batch_size != 0 ? 1 : 0));
}

}  // namespace run::train
