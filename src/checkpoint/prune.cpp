#include "checkpoint/prune.hpp"

#include "base/file_tree.hpp"
#include "checkpoint/staging.hpp"

namespace run::checkpoint {

std::vector<size_t> choose_to_prune(const std::vector<std::set<std::string>>& labels, size_t keep) {
  size_t oldest_before_nan = 0;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i].contains(kBeforeNan)) oldest_before_nan = i;
  }
  std::vector<size_t> chosen;
  std::set<std::string> seen;
  for (size_t i = 0; i < labels.size(); ++i) {
    const size_t seen_before = seen.size();
    seen.insert(labels[i].begin(), labels[i].end());
    if (i >= keep && seen.size() == seen_before && i != oldest_before_nan) chosen.push_back(i);
  }
  return chosen;
}

std::vector<fs::path> prunable(std::vector<Checkpoint> newest_first, size_t keep) {
  std::erase_if(newest_first, [](const Checkpoint& one) { return !one.manifest; });
  std::vector<std::set<std::string>> labels;
  labels.reserve(newest_first.size());
  for (const Checkpoint& one : newest_first) labels.push_back(labels_of(one.dir));
  std::vector<fs::path> dirs;
  for (const size_t index : choose_to_prune(labels, keep)) dirs.push_back(newest_first[index].dir);
  return dirs;
}

void prune(std::vector<Checkpoint> newest_first, size_t keep) {
  for (const fs::path& dir : prunable(std::move(newest_first), keep)) remove_checkpoint(dir);
}

void remove_checkpoint(const fs::path& dir) {
  const fs::path scratch = scratch_path(dir.parent_path());
  rename_path(dir, scratch);
  remove_tree(scratch);
}

}  // namespace run::checkpoint
