#pragma once

#include "checkpoint/catalog.hpp"

// Whether a checkpoint is whole. Each function returns what is wrong, or nothing. A failure to read is thrown
// as an Error, since it says nothing about the checkpoint and may pass.
namespace run::checkpoint {

// Compares a committed checkpoint with the sizes and hashes in its manifest.
std::optional<std::string> find_damage(const fs::path& dir);

// Looks only for signs that a writer went on after the commit, and reads no data.
std::optional<std::string> find_late_write(const Checkpoint& checkpoint);

// Looks for the file that torch.distributed.checkpoint writes last.
std::optional<std::string> find_unfinished_shards(const fs::path& dir);

// For a file or folder that a program wrote by itself, and so has no manifest. It knows the formats of
// torch.save, torch.distributed.checkpoint and the Hugging Face Trainer. `among_trainer_folders` says that
// another match of the same pattern is a whole Trainer checkpoint.
std::optional<std::string> find_cut_short(const fs::path& path, bool among_trainer_folders);
bool is_trainer_folder(const fs::path& path);

// The newest checkpoint in checkpoints/ that is not damaged. It warns of each that is.
std::optional<Checkpoint> newest_valid(const fs::path& checkpoints);

}  // namespace run::checkpoint
