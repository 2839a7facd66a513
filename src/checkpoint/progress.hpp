#pragma once

#include <span>

#include "checkpoint/pattern.hpp"

// Whether an attempt has brought the run further, which is what renews its restart budget.
namespace run::checkpoint {

// The run's newest checkpoints as they are now. What cannot be read is left out with a warning: it shows as
// progress once it can be read, and the resume itself never takes it for missing.
store::CheckpointProgress read_progress(const store::RunFolder& folder, const std::optional<Pattern>& pattern,
                                        const store::History& history);

// Whether the last of the attempts made progress. `after` is the newest checkpoint once it had ended.
bool made_progress(std::span<const store::Attempt> attempts, const store::CheckpointProgress& after);

}  // namespace run::checkpoint
