#pragma once

#include <span>

#include "store/history.hpp"

namespace run::checkpoint {

// Whether the last of the attempts brought the run further, which is what renews its restart budget. `after`
// is the newest checkpoint once that attempt had ended.
bool made_progress(std::span<const store::Attempt> attempts, const store::CheckpointProgress& after);

}  // namespace run::checkpoint
