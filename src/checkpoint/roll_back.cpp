#include "checkpoint/roll_back.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "checkpoint/verify.hpp"

namespace run::checkpoint {
namespace {

using store::RunFolder;

RunFolder draft_of(const RunFolder& folder) { return {folder.dir / ".rewind"}; }

std::string choices(const RunFolder& folder) {
  Strings places;
  for (const std::string& name : list_dir(folder.dir)) {
    if (!name.starts_with(folder.checkpoints().filename().string())) continue;
    Strings steps;
    for (const Checkpoint& one : list_checkpoints(folder.dir / name))
      steps.insert(steps.begin(), std::to_string(one.step));
    if (!steps.empty()) places.push_back(fmt::format("{}/ has steps {}", name, join(steps, ", ")));
  }
  return places.empty() ? "the run has no checkpoints" : join(places, "; ");
}

// Looks in checkpoints/ first, and then in the checkpoints.before-N folders of earlier resumes, newest first.
fs::path find_step(const RunFolder& folder, int64_t step) {
  fs::path found = folder.checkpoints() / name_of_step(step);
  if (is_dir(found)) return found;
  const std::string prefix = folder.checkpoints().filename().string() + store::Revision::kMark;
  std::optional<int64_t> latest;
  for (const std::string& name : list_dir(folder.dir)) {
    const auto number = store::number_after(prefix, name);
    if (number <= latest || !is_dir(folder.dir / name / name_of_step(step))) continue;
    latest = number;
    found = folder.dir / name / name_of_step(step);
  }
  return found;
}

// The chosen checkpoint and those in the same folder that were committed before it, newest first.
std::vector<Checkpoint> chosen_and_earlier(const fs::path& checkpoint) {
  std::vector<Checkpoint> all = list_checkpoints(checkpoint.parent_path());
  if (const auto chosen = std::ranges::find(all, checkpoint, &Checkpoint::dir); chosen != all.end())
    return {chosen, all.end()};
  const auto manifest = read_manifest(checkpoint);
  if (!manifest) throw Error(checkpoint.string() + " has no valid manifest");
  std::erase_if(all, [&](const Checkpoint& one) { return one.sequence() >= manifest->sequence; });
  all.insert(all.begin(), {checkpoint, manifest->step, manifest});
  return all;
}

void link_into(const fs::path& dir, std::vector<Checkpoint> newest_first) {
  create_dir(dir);
  for (Checkpoint& one : newest_first) {
    fs::path copy = dir / name_of_step(one.step);
    if (examine(copy)) copy.replace_filename(earlier_name(one));
    copy_tree(one.dir, copy, CopyMode::kHardLinks);
    // Pruning renames a checkpoint before it removes any file.
    if (!examine(one.dir))
      throw Error(one.dir.string() + " was pruned while it was being copied", "try again");
    one.dir = copy;
  }
  update_links(dir, newest_first);
}

}  // namespace

fs::path find_checkpoint(const RunFolder& folder, const std::string& name) {
  const auto step = store::number_after(name.starts_with(kStepPrefix) ? kStepPrefix : "", name);
  for (const fs::path& path :
       {step ? find_step(folder, *step) : folder.checkpoints() / name, folder.dir / name, fs::path(name)}) {
    if (name.empty() || !is_dir(path)) continue;
    if (const auto damage = find_damage(path))
      throw UsageError(fmt::format("{} is not a valid checkpoint: {}", path.string(), *damage),
                       choices(folder));
    return fs::canonical(path);
  }
  throw UsageError(fmt::format("{} has no checkpoint '{}'", folder.label(), name), choices(folder));
}

fs::path roll_back(const RunFolder& folder, const fs::path& checkpoint, store::Revision& revision) {
  // The new folder is completed first, so that the run lacks checkpoints/ only between two renames.
  const RunFolder draft = draft_of(folder);
  remove_tree(draft.dir);
  create_dir(draft.dir);
  link_into(draft.checkpoints(), chosen_and_earlier(checkpoint));
  fs::path before = revision.set_aside(folder.checkpoints());
  finish_roll_back(folder);
  return before;
}

void start_from(const RunFolder& folder, const fs::path& checkpoint) {
  std::vector<Checkpoint> needed;
  std::set<std::string> trainings;
  for (const Checkpoint& one : chosen_and_earlier(checkpoint)) {
    const size_t known = trainings.size();
    std::ranges::copy_if(labels_of(one.dir), std::inserter(trainings, trainings.end()),
                         [](const std::string& label) { return label.starts_with("training-"); });
    if (needed.empty() || trainings.size() > known) needed.push_back(one);
  }
  link_into(folder.checkpoints(), std::move(needed));
}

void finish_roll_back(const RunFolder& folder) {
  const RunFolder draft = draft_of(folder);
  if (!examine(draft.checkpoints() / "last") || examine(folder.checkpoints())) return;
  rename_path(draft.checkpoints(), folder.checkpoints());
  remove_tree(draft.dir);
  sync_path(folder.dir);
}

}  // namespace run::checkpoint
