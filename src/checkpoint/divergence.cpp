#include "checkpoint/divergence.hpp"

namespace run::checkpoint {

const Checkpoint* last_before_nan(const std::vector<Checkpoint>& newest_first, int64_t diverged_step) {
  for (const Checkpoint& one : newest_first) {
    const bool is_that_step = &one == &newest_first.front() && one.step == diverged_step;
    if (one.manifest && !one.manifest->diverged_step && !is_that_step) return &one;
  }
  return nullptr;
}

}  // namespace run::checkpoint
