#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/manifest.hpp"

// The committed checkpoints in a folder such as checkpoints/: their names, their order and their labels.
namespace run::checkpoint {

constexpr std::string_view kStepPrefix = "step-";
// The label of the last checkpoint from before the loss became NaN or infinite.
constexpr const char* kBeforeNan = "before-nan";

struct Checkpoint {
  fs::path dir;
  int64_t step = 0;
  std::optional<Manifest> manifest;  // nothing if it is missing or not valid

  int64_t sequence() const { return manifest ? manifest->sequence : 0; }
  // "checkpoints/step-00000250"
  std::string path_in_run() const { return dir.parent_path().filename() / dir.filename(); }
};

// "step-00000250"
std::string name_of_step(int64_t step);

// The name that a checkpoint takes when a later one has the same step: "step-00000250.earlier-7".
std::string earlier_name(const Checkpoint& checkpoint);

// The checkpoints are sorted by the order of their commits, newest first, and not by their steps or times.
std::vector<Checkpoint> list_checkpoints(const fs::path& dir);

// A label, such as "best", is a file in the checkpoint. The newest checkpoint with a label is never pruned,
// and a symbolic link with the label's name points to it.
bool is_label(std::string_view name);
fs::path label_file(const fs::path& checkpoint, std::string_view label);
void add_label(const fs::path& checkpoint, std::string_view label, std::string_view contents = "");
std::set<std::string> labels_of(const fs::path& checkpoint);

// Points `last` at the first of the checkpoints, and each label at the first one that has it.
void update_links(const fs::path& dir, const std::vector<Checkpoint>& newest_first);

// Gives a folder a name that is neither listed nor pruned, such as step-00000250.damaged-3f09a1, and returns
// the new path.
fs::path rename_aside(const fs::path& dir, int64_t step, std::string_view why);

}  // namespace run::checkpoint
