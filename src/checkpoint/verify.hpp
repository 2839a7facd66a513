#pragma once

#include "checkpoint/catalog.hpp"
#include "checkpoint/hashing.hpp"

// Checks that a checkpoint is intact. The find_ functions return what is wrong, or nothing. A read failure is
// thrown as an Error, since it says nothing about the checkpoint and may be temporary.
namespace run::checkpoint {

// Compares a committed checkpoint with the sizes and hashes in its manifest.
std::optional<std::string> find_damage(const fs::path& dir, const Hasher& hash = hash_here);

// Looks only for a file that was written to the checkpoint's staging folder after the commit.
std::optional<std::string> find_write_to_staging(const fs::path& dir, const Manifest& manifest);

// The newest checkpoint in checkpoints/ that is not damaged. It warns about each damaged one that it skips.
std::optional<Checkpoint> newest_valid(const fs::path& checkpoints);

}  // namespace run::checkpoint
