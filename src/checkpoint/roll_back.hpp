#pragma once

#include <string>

#include "store/revision.hpp"
#include "store/run_folder.hpp"

// Taking a run back to a chosen checkpoint, for `run resume --from`.
namespace run::checkpoint {

// The valid checkpoint that a step, a name in checkpoints/ or a path stands for. Throws a UsageError that
// lists the run's own if there is none.
fs::path find_checkpoint(const store::RunFolder& folder, const std::string& name);

// Sets checkpoints/ aside whole, and returns where it went. The new one has the checkpoint and those that
// were committed before it, as hard links where the file system has them.
fs::path roll_back(const store::RunFolder& folder, const fs::path& checkpoint, store::Revision& revision);

// Completes a roll-back that a crash cut short between its two renames. Otherwise it does nothing.
void finish_roll_back(const store::RunFolder& folder);

}  // namespace run::checkpoint
