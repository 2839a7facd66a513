#include "checkpoint/read_progress.hpp"

#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "checkpoint/catalog.hpp"
#include "checkpoint/own_files.hpp"

namespace run::checkpoint {
namespace {

// Hashes a file, or all the files in a folder. Returns an empty string if hashing would delay a restart.
std::string hash_if_small(const fs::path& path) {
  constexpr uintmax_t kLargest = uintmax_t{64} << 20;
  if (is_file(path)) return fs::file_size(path) <= kLargest ? store::hash_file(path).hash : "";
  std::vector<TreeEntry> files = list_tree(path);
  std::erase_if(files, [](const TreeEntry& one) { return !S_ISREG(one.info.st_mode); });
  uintmax_t size = 0;
  for (const TreeEntry& file : files) size += static_cast<uintmax_t>(file.info.st_size);
  if (size > kLargest) return "";
  std::string hashes;
  for (const TreeEntry& file : files) hashes += file.name.string() + store::hash_file(path / file.name).hash;
  return store::hash_bytes(hashes);
}

}  // namespace

store::CheckpointProgress read_progress(const store::RunFolder& folder, const std::optional<Pattern>& pattern,
                                        const store::History& history) {
  store::CheckpointProgress progress;
  try {
    if (const auto all = list_checkpoints(folder.checkpoints()); !all.empty())
      progress.step = all.front().step;
    if (const auto file = pattern ? newest_whole_file(*pattern, history) : std::nullopt)
      progress = {progress.step, file->time, file->path, hash_if_small(folder.dir / file->path)};
  } catch (const std::exception& error) {
    warn("cannot tell whether there is a new checkpoint: {}", error.what());
  }
  return progress;
}

}  // namespace run::checkpoint
