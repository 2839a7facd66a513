#pragma once

#include "checkpoint/pattern.hpp"

namespace run::checkpoint {

// The run's newest checkpoints as they are now. What cannot be read is left out with a warning: it shows as
// progress once it can be read, and the resume itself never takes it for missing.
store::CheckpointProgress read_progress(const store::RunFolder& folder, const std::optional<Pattern>& pattern,
                                        const store::History& history);

}  // namespace run::checkpoint
