#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "store/run_folder.hpp"

namespace run::store {

constexpr int kCheckpointFormat = 1;
constexpr std::string_view kStepPrefix = "step-";

// "step-00000250"
std::string checkpoint_name(int64_t step);
fs::path checkpoint_dir(const RunFolder& folder, int64_t step);

// The steps of the checkpoints in a folder, newest first, going by names alone.
std::vector<int64_t> checkpoint_steps(const fs::path& dir);

bool has_manifest(const fs::path& dir);

// The step that its manifest names.
int64_t step_of_checkpoint(const fs::path& checkpoint);

// A label, such as "best", is a file in the checkpoint, and so is committed with it. The newest checkpoint
// that has it is not pruned, and a link of that name leads there.
bool is_label(std::string_view name);
void add_label(const fs::path& staging, const std::string& label);

// Makes the links of `last` and of the labels, and returns the steps that they lead to.
std::set<int64_t> link_checkpoints(const RunFolder& folder, int64_t last);

// The step of the newest checkpoint, going by names alone.
std::optional<int64_t> highest_checkpoint(const RunFolder& folder);

// With a step appended, the folder that the attempt writes that step's files into.
std::string staging_prefix(const RunFolder& folder, int attempt);

// A number that grows as that folder fills.
uintmax_t staged_amount(const RunFolder& folder, int attempt, int64_t step);

// Removes the saves that the attempt did not finish.
void discard_staged(const RunFolder& folder, int attempt);

// The folder for the attempt's ranks to write the step's files into. No reader looks there.
fs::path stage_checkpoint(const RunFolder& folder, int attempt, int64_t step);

// Syncs the staged files, writes their manifest, renames the folder into place, moves the links,
// and only then prunes down to `keep`. A crash at any moment leaves the earlier checkpoints as they were.
void commit_checkpoint(const RunFolder& folder, int attempt, int64_t step, int keep);

// What is wrong with the checkpoint, by its manifest's sizes and hashes; nothing if it is sound.
std::optional<std::string> find_damage(const fs::path& checkpoint);

// The step of the newest sound checkpoint. Damaged ones are passed over with a warning.
std::optional<int64_t> newest_checkpoint(const RunFolder& folder);

}  // namespace run::store
