#include "worker/open_saves.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/units.hpp"
#include "worker/program.hpp"

namespace run::worker {
namespace {

constexpr double kPauseSeconds = 3;
constexpr double kLongestWaitSeconds = 60;  // for a folder that is rewritten without such a pause

// Programs keep these open for as long as they run, also inside a checkpoint's folder.
bool is_log(const fs::path& file) {
  return has({".log", ".out", ".err", ".csv", ".jsonl"}, file.extension().native()) ||
         contains(file.filename().native(), "tfevents");
}

}  // namespace

Strings OpenSaves::files(std::optional<int> signal) const {
  Strings found;
  for (const ProcessInfo& process : ProcessTree::scan().descendants(getpid())) {
    if (signal && is_ready_for(process, *signal)) continue;
    for (const fs::path& file : files_being_written(process.pid)) {
      if (!is_log(file) && pattern_.covers(places_, file)) found.push_back(file);
    }
  }
  return found;
}

std::optional<std::string> OpenSaves::unfinished_folder() try {
  if (first_call_at_ == 0) {
    first_call_at_ = epoch_seconds();
    const std::vector<store::CheckpointFile> matches = pattern_.matches();
    if (!matches.empty())
      folder_ = pattern_.folder().dir / std::ranges::max(matches, {}, &store::CheckpointFile::time).path;
  }
  const double now = epoch_seconds();
  if (folder_ && is_dir(*folder_) && now - first_call_at_ < kLongestWaitSeconds &&
      std::abs(now - checkpoint::last_written(*folder_)) < kPauseSeconds)
    return *folder_;
  folder_.reset();
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;  // the check of open files can still hold the signal back
}

}  // namespace run::worker
