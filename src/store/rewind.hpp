#pragma once

#include <string>

#include "store/revision.hpp"
#include "store/run_folder.hpp"

// Taking a run back to a chosen checkpoint.
namespace run::store {

// The sound checkpoint that a step, a name in checkpoints/ or a path stands for. Throws a UsageError that
// lists the run's own if there is none.
fs::path find_checkpoint(const RunFolder& folder, const std::string& name);

// Sets checkpoints/ aside whole, and returns where it went. The new one has the checkpoint and those before
// it, as hard links where the file system has them.
fs::path rewind_to(const RunFolder& folder, const fs::path& checkpoint, Revision& revision);

}  // namespace run::store
