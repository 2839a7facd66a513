#pragma once

#include "checkpoint/catalog.hpp"

namespace run::checkpoint {

// Takes the labels of each checkpoint, newest first, and returns the indices of those to delete. It keeps the
// first `keep`, the newest with each label, and also the oldest with the label `before-nan`.
std::vector<size_t> choose_to_prune(const std::vector<std::set<std::string>>& labels, size_t keep);

// Returns the folders that `choose_to_prune` selects. A checkpoint without a valid manifest is neither
// counted nor selected.
std::vector<fs::path> prunable(std::vector<Checkpoint> newest_first, size_t keep);

void prune(std::vector<Checkpoint> newest_first, size_t keep);

// Deletes one checkpoint. It is renamed first, so that a half-deleted folder never looks like a checkpoint.
void remove_checkpoint(const fs::path& dir);

}  // namespace run::checkpoint
