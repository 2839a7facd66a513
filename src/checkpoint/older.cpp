#include "checkpoint/older.hpp"

#include <map>
#include <set>

#include "base/file_tree.hpp"
#include "checkpoint/own_files.hpp"
#include "checkpoint/prune.hpp"
#include "checkpoint/verify.hpp"

namespace run::checkpoint {
namespace {

// "ck/model_12.pt" has the letters "ck/model_.pt" and the digits "12".
std::string letters_of(std::string path) {
  std::erase_if(path, is_digit);
  return path;
}

std::string digits_of(std::string path) {
  std::erase_if(path, std::not_fn(is_digit));
  return path;
}

// One save may be several matches, such as model_3.pt and optim_3.pt. So the newest match of each kind of
// name stays, together with those that have its number. A file with "best" in its name is likely the one
// that the user wants most.
std::set<std::string> numbers_to_keep(const std::vector<store::CheckpointFile>& files,
                                      const store::CheckpointFile& newest_whole) {
  std::map<std::string, const store::CheckpointFile*> newest_by_letters;
  std::set<std::string> numbers;
  for (const store::CheckpointFile& file : files) {
    const store::CheckpointFile*& newest = newest_by_letters[letters_of(file.path)];
    if (newest == nullptr || file.time > newest->time) newest = &file;
    if (file.time >= newest_whole.time || contains(lower(file.path), "best"))
      numbers.insert(digits_of(file.path));
  }
  for (const auto& [letters, file] : newest_by_letters) numbers.insert(digits_of(file->path));
  return numbers;
}

// Where the links below a folder lead.
std::vector<fs::path> link_targets(const fs::path& path) {
  std::vector<fs::path> targets;
  for (const TreeEntry& entry : is_dir(path) ? list_tree(path) : std::vector<TreeEntry>()) {
    if (S_ISLNK(entry.info.st_mode)) targets.push_back(fs::weakly_canonical(path / entry.name));
  }
  return targets;
}

}  // namespace

std::vector<fs::path> older_committed(const store::RunFolder& folder) {
  const auto valid = newest_valid(folder.checkpoints());
  if (!valid) return {};
  std::vector<Checkpoint> all = list_checkpoints(folder.checkpoints());
  std::erase_if(all, [](const Checkpoint& one) { return !one.manifest; });
  const auto keep = std::ranges::find(all, valid->dir, &Checkpoint::dir) - all.begin() + 1;
  return prunable(std::move(all), static_cast<size_t>(keep));
}

std::vector<fs::path> older_own_files(const Pattern& pattern) {
  const store::RunFolder& folder = pattern.folder();
  const auto newest = newest_whole_file(pattern, store::read_history(folder));
  if (!newest) return {};
  const std::vector<store::CheckpointFile> files = pattern.matches();
  const std::set<std::string> numbers = numbers_to_keep(files, *newest);
  std::vector<fs::path> older;
  std::vector<fs::path> kept;
  for (const store::CheckpointFile& file : files) {
    const fs::path path = folder.dir / file.path;
    (numbers.contains(digits_of(file.path)) || fs::is_symlink(path) ? kept : older).push_back(path);
  }
  // A chain of links may pass through any older match, so none is removed if a kept folder links into one.
  const auto leads_into_older = [&](const fs::path& target) {
    return std::ranges::any_of(older,
                               [&](const fs::path& one) { return is_within(target, fs::canonical(one)); });
  };
  for (const fs::path& path : kept) {
    if (fs::is_symlink(path))
      std::erase_if(older,
                    [&](const fs::path& one) { return is_within(fs::canonical(path), fs::canonical(one)); });
    if (std::ranges::any_of(link_targets(fs::canonical(path)), leads_into_older)) return {};
  }
  return older;
}

}  // namespace run::checkpoint
