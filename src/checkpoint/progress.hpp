#pragma once

#include <span>

#include "store/history.hpp"

namespace run::checkpoint {

// Whether the last of the attempts made progress, which resets the run's restart budget. `after` is the
// newest checkpoint at the end of that attempt.
bool made_progress(std::span<const store::Attempt> attempts, const store::CheckpointProgress& after);

}  // namespace run::checkpoint
