#include "store/rewind.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "base/error.hpp"
#include "store/checkpoints.hpp"

namespace run::store {
namespace {

std::string choices(const RunFolder& folder) {
  Strings places;
  for (const std::string& name : list_dir(folder.dir)) {
    if (!name.starts_with(folder.checkpoints().filename().string())) continue;
    Strings steps;
    for (const int64_t step : checkpoint_steps(folder.dir / name))
      steps.insert(steps.begin(), std::to_string(step));
    if (!steps.empty()) places.push_back(fmt::format("{}/ has steps {}", name, join(steps, ", ")));
  }
  return places.empty() ? "it has none at all" : join(places, "; ");
}

// In checkpoints/, or else in the latest of the folders that earlier resumes set aside.
fs::path find_step(const RunFolder& folder, int64_t step) {
  fs::path found = checkpoint_dir(folder, step);
  if (is_dir(found)) return found;
  const std::string prefix = folder.checkpoints().filename().string() + Revision::kMark;
  std::optional<int64_t> latest;
  for (const std::string& name : list_dir(folder.dir)) {
    const auto number = number_after(prefix, name);
    if (number <= latest || !is_dir(folder.dir / name / checkpoint_name(step))) continue;
    latest = number;
    found = folder.dir / name / checkpoint_name(step);
  }
  return found;
}

void link_tree(const fs::path& from, const fs::path& to) {
  create_dir(to);
  for (const std::string& name : list_dir(from)) {
    if (fs::is_directory(fs::symlink_status(from / name))) {
      link_tree(from / name, to / name);
    } else if (link((from / name).c_str(), (to / name).c_str()) != 0) {
      fs::copy_file(from / name, to / name);
      sync_path(to / name);
    }
  }
  sync_path(to);
}

}  // namespace

fs::path find_checkpoint(const RunFolder& folder, const std::string& name) {
  const auto step = number_after(name.starts_with(kStepPrefix) ? kStepPrefix : "", name);
  for (const fs::path& path :
       {step ? find_step(folder, *step) : folder.checkpoints() / name, folder.dir / name, fs::path(name)}) {
    if (name.empty() || !is_dir(path)) continue;
    if (const auto damage = find_damage(path))
      throw UsageError(fmt::format("{} is not a sound checkpoint: {}", path.string(), *damage),
                       choices(folder));
    return fs::canonical(path);
  }
  throw UsageError(fmt::format("{} has no checkpoint '{}'", folder.label(), name), choices(folder));
}

fs::path rewind_to(const RunFolder& folder, const fs::path& checkpoint, Revision& revision) {
  const int64_t step = step_of_checkpoint(checkpoint);
  // Made whole first, so that the run is without checkpoints only between two renames.
  const RunFolder draft{folder.dir / ".rewind"};
  fs::remove_all(draft.dir);
  create_dir(draft.dir);
  create_dir(draft.checkpoints());
  link_tree(checkpoint, checkpoint_dir(draft, step));
  for (const int64_t earlier : checkpoint_steps(checkpoint.parent_path())) {
    if (earlier < step)
      link_tree(checkpoint.parent_path() / checkpoint_name(earlier), checkpoint_dir(draft, earlier));
  }
  link_checkpoints(draft, step);
  fs::path kept = revision.set_aside(folder.checkpoints());
  rename_path(draft.checkpoints(), folder.checkpoints());
  fs::remove(draft.dir);
  sync_path(folder.dir);
  return kept;
}

}  // namespace run::store
