#pragma once

#include <string>

#include "store/revision.hpp"
#include "store/run_folder.hpp"

// Rolls a run back to a chosen checkpoint, for `run resume --from`, and starts a new one from it, for `run
// submit --from`.
namespace run::checkpoint {

// Finds a valid checkpoint by its step, its name in checkpoints/ or its path. If there is none, it throws a
// UsageError that lists the run's checkpoints.
fs::path find_checkpoint(const store::RunFolder& folder, const std::string& name);

// Renames checkpoints/ to a backup, and returns the backup's path. The new checkpoints/ has the chosen
// checkpoint and those committed before it, as hard links if the file system supports them.
fs::path roll_back(const store::RunFolder& folder, const fs::path& checkpoint, store::Revision& revision);

// Gives a new run hard links to the checkpoint, and to the last ones of the trainings that came before it in
// the same program.
void start_from(const store::RunFolder& folder, const fs::path& checkpoint);

// Completes a roll-back that a crash interrupted between its two renames. Otherwise it does nothing.
void finish_roll_back(const store::RunFolder& folder);

}  // namespace run::checkpoint
