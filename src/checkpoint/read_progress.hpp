#pragma once

#include "checkpoint/pattern.hpp"

namespace run::checkpoint {

// Finds the run's newest checkpoints. One that cannot be read is left out with a warning, and counts as
// progress once it can be read. This is safe, because the resume itself never treats it as missing.
store::CheckpointProgress read_progress(const store::RunFolder& folder, const std::optional<Pattern>& pattern,
                                        const store::History& history);

}  // namespace run::checkpoint
