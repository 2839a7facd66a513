#pragma once

#include "checkpoint/pattern.hpp"

// Chooses the checkpoints of an ended run that `run rm --checkpoints` removes.
namespace run::checkpoint {

// All but the newest valid one, any after it, and those with a label.
std::vector<fs::path> older_committed(const store::RunFolder& folder);

// The matches that a later save has replaced, and that no link among the others leads to.
std::vector<fs::path> older_own_files(const Pattern& pattern);

}  // namespace run::checkpoint
