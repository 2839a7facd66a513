#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/files.hpp"

// Signs that a file or folder which a program wrote by itself, and which so has no manifest, was not
// finished. They cover torch.save, torch.distributed.checkpoint and the Hugging Face Trainer. Each function
// returns the sign, or nothing, and throws if it cannot read.
namespace run::checkpoint {

// `others` are the older matches of the same pattern, newest first.
std::optional<std::string> find_cut_short(const fs::path& path, std::span<const fs::path> others);

// Weaker signs, which count only once the program has failed to load the folder.
std::optional<std::string> find_missing_file(const fs::path& path, std::span<const fs::path> others);

// Looks for the file that torch.distributed.checkpoint writes last.
std::optional<std::string> find_unfinished_shards(const fs::path& dir);

}  // namespace run::checkpoint
