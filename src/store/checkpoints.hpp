#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "store/run_folder.hpp"

namespace run::store {

constexpr int kCheckpointFormat = 1;

fs::path checkpoint_dir(const RunFolder& folder, int64_t step);

// The step of the newest checkpoint, going by names alone.
std::optional<int64_t> highest_checkpoint(const RunFolder& folder);

// With a step appended, the folder that the attempt writes that step's files into.
std::string staging_prefix(const RunFolder& folder, int attempt);

// The bytes in that folder so far.
uintmax_t staged_bytes(const RunFolder& folder, int attempt, int64_t step);

// Removes the saves that the attempt did not finish.
void discard_staged(const RunFolder& folder, int attempt);

// An empty folder for the attempt to write the step's files into. No reader looks there.
fs::path stage_checkpoint(const RunFolder& folder, int attempt, int64_t step);

// Syncs the staged files, writes their manifest, renames the folder into place, points `last` at it,
// and only then prunes down to `keep`. A crash at any moment leaves the earlier checkpoints as they were.
void commit_checkpoint(const RunFolder& folder, int attempt, int64_t step, int keep);

// What is wrong with the checkpoint, by its manifest's sizes and hashes; nothing if it is sound.
std::optional<std::string> find_damage(const fs::path& checkpoint);

// The step of the newest sound checkpoint. Damaged ones are passed over with a warning.
std::optional<int64_t> newest_checkpoint(const RunFolder& folder);

}  // namespace run::store
