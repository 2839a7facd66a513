#include "checkpoint/progress.hpp"

#include <algorithm>

#include "base/diagnosis.hpp"
#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "checkpoint/catalog.hpp"
#include "checkpoint/own_files.hpp"

namespace run::checkpoint {
namespace {

using store::Attempt;
using store::CheckpointProgress;

// Of a file, or of all the files in a folder. It is empty if they are so large as to delay a restart.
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

bool failed_as_before(std::span<const Attempt> attempts) {
  if (attempts.size() < 2) return false;
  const Fault* now = attempts.back().first_cause();
  const Fault* before = attempts[attempts.size() - 2].first_cause();
  return now != nullptr && before != nullptr && is_program_error(*now) && are_alike(*now, *before);
}

bool wrote_new_file(std::span<const Attempt> attempts, const CheckpointProgress& after) {
  if (!after.file_time) return false;
  const bool is_known = std::ranges::any_of(attempts, [&](const Attempt& one) {
    const CheckpointProgress& known = one.progress;
    const bool is_listed =
        one.files && std::ranges::count(*one.files, store::CheckpointFile{after.file, *after.file_time}) > 0;
    return is_listed ||
           (known.file == after.file && (known.file_time == after.file_time ||
                                         (!after.file_hash.empty() && known.file_hash == after.file_hash)));
  });
  if (is_known) return false;
  // After a fall-back, or in a handler that saves as the program fails, it may have written the same state in
  // other bytes. Failing in the same way again shows that it got no further.
  const Attempt& last = attempts.back();
  const bool only_on_exit = last.saved_on_exit && last.resumed_file && last.resumed_file->path == after.file;
  return !((last.fell_back || only_on_exit) && failed_as_before(attempts));
}

}  // namespace

CheckpointProgress read_progress(const store::RunFolder& folder, const std::optional<Pattern>& pattern,
                                 const store::History& history) {
  CheckpointProgress progress;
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

bool made_progress(std::span<const Attempt> attempts, const CheckpointProgress& after) {
  const bool has_higher_step =
      std::ranges::all_of(attempts, [&](const Attempt& one) { return after.step > one.progress.step; });
  return has_higher_step || attempts.back().advanced || wrote_new_file(attempts, after);
}

}  // namespace run::checkpoint
