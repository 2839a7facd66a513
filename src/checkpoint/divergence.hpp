#pragma once

#include "checkpoint/catalog.hpp"
#include "checkpoint/save.hpp"

// Keeping the last checkpoint from before the loss stopped being finite.
namespace run::checkpoint {

constexpr const char* kBeforeNan = "before-nan";

// Whether a save holds only what was trained before `diverged_step`. A background save may be committed after
// that step, and a program may save a step before it logs that step's loss.
inline bool is_before_nan(const Save& save, int64_t diverged_step) {
  return save.loss_was_finite && save.id.step != diverged_step;
}

// The same for committed checkpoints: the newest of them that is. Null if none is.
const Checkpoint* last_before_nan(const std::vector<Checkpoint>& newest_first, int64_t diverged_step);

}  // namespace run::checkpoint
