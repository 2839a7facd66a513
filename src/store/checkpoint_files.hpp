#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "store/history.hpp"

// The checkpoints that a program writes by itself, known by a pattern that is relative to the run folder.
namespace run::store {

// Newest first. Files that are plainly cut short are left out.
std::vector<CheckpointFile> find_checkpoint_files(const RunFolder& folder, const std::string& pattern);

// The newest that no earlier attempt seems to have failed to load. If all have, it is the newest after all:
// starting afresh could overwrite a file that is sound.
std::optional<CheckpointFile> pick_checkpoint_file(const std::vector<CheckpointFile>& files,
                                                   std::span<const Attempt> earlier);

// Whether the path is such a checkpoint, a part of one, or a draft with a suffix.
bool belongs_to_checkpoint(const RunFolder& folder, const std::string& pattern, const fs::path& path);

Mark read_mark(const RunFolder& folder, const std::optional<std::string>& pattern);

}  // namespace run::store
