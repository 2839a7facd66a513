#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/files.hpp"

// Detects incomplete checkpoints among those that a program writes by itself, which have no manifest. It
// knows the formats of torch.save, torch.distributed.checkpoint and the Hugging Face Trainer. Each function
// returns what is wrong, or nothing, and throws if it cannot read.
namespace run::checkpoint {

// `others` are the older matches of the same pattern, newest first.
std::optional<std::string> find_cut_short(const fs::path& path, std::span<const fs::path> others);

// Looks for weaker evidence, which counts only after the program has failed to load the folder.
std::optional<std::string> find_missing_file(const fs::path& path, std::span<const fs::path> others);

// Checks for the .metadata file, which torch.distributed.checkpoint writes last.
std::optional<std::string> find_unfinished_shards(const fs::path& dir);

}  // namespace run::checkpoint
