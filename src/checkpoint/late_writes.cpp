#include "checkpoint/late_writes.hpp"

#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "checkpoint/cut_short.hpp"
#include "checkpoint/resume.hpp"
#include "checkpoint/verify.hpp"

namespace run::checkpoint {
namespace {

constexpr size_t kWatchedCommits = 3;
constexpr size_t kKeptSaves = 2;

std::optional<std::string> why_unfinished(const Save& save, const fs::path& staging) {
  if (!save.may_be_writing) return std::nullopt;
  if (!save.open_file.empty()) return save.open_file + " was still open when the checkpoint block ended";
  if (!first_file_in(staging)) return "it was still empty when the checkpoint block ended";
  return find_unfinished_shards(staging);
}

// It reads a file only if its size or its time has changed.
std::optional<std::string> find_late_write(const Checkpoint& checkpoint, double written) {
  if (!checkpoint.manifest) return std::nullopt;
  for (const auto& [name, digest] : checkpoint.manifest->files) {
    const auto info = examine(checkpoint.dir / name);
    if (!info || !S_ISREG(info->st_mode)) continue;
    const bool is_touched =
        static_cast<uint64_t>(info->st_size) != digest.size || modification_time(*info) > written;
    if (is_touched && store::hash_file(checkpoint.dir / name) != digest)
      return name + " changed after the checkpoint block had ended";
  }
  return find_write_to_staging(checkpoint.dir, *checkpoint.manifest);
}

}  // namespace

bool LateWrites::refuse_if_unfinished(const Save& save) {
  const auto reason = why_unfinished(save, staging_dir(attempt_, save.id));
  if (!reason) return false;
  const Checkpoint uncommitted{attempt_.folder.checkpoints() / name_of_step(save.id.step)};
  refused_.push_back({save.id,
                      {uncommitted.path_in_run(),
                       "it was not committed, since " + *reason + "; see run_client.commit_after"}});
  log_.passed_over(refused_.back().record);
  warn_once(save.id.step, *reason);
  return true;
}

void LateWrites::watch(const Checkpoint& checkpoint, double written) {
  watched_.push_back({checkpoint, written});
  if (watched_.size() <= kWatchedCommits) return;
  if (const auto& oldest = watched_.front().checkpoint.manifest; oldest && !oldest->staging.empty())
    remove_tree(attempt_.folder.checkpoints() / oldest->staging);
  watched_.pop_front();
}

void LateWrites::note_rename(const fs::path& from, const fs::path& to) {
  for (Watched& one : watched_) {
    if (one.checkpoint.dir == from) one.checkpoint.dir = to;
  }
}

void LateWrites::set_aside_unfinished() {
  for (Refused& one : std::exchange(refused_, {})) {
    const fs::path staging = staging_dir(attempt_, one.id);
    if (!first_file_in(staging)) {
      refused_.push_back(one);  // its writer has not started yet
      continue;
    }
    const Checkpoint moved{rename_aside(staging, one.id.step, "uncommitted")};
    one.record.kept_as = moved.path_in_run();
    log_.passed_over(one.record);
    keep_for_user(moved.dir);
  }
  for (auto one = watched_.begin(); one != watched_.end();) {
    const auto reason =
        examine(one->checkpoint.dir) ? find_late_write(one->checkpoint, one->written) : std::nullopt;
    if (!reason) {
      ++one;
      continue;
    }
    warn_once(one->checkpoint.step, *reason);
    keep_for_user(
        set_aside({one->checkpoint, *reason + "; see run_client.commit_after", /*damaged=*/true}, log_));
    one = watched_.erase(one);
  }
}

void LateWrites::warn_once(int64_t step, const std::string& reason) {
  if (std::exchange(warned_, true)) return;
  warn(
      "the save of step {} cannot be resumed from: {}. Write its files inside the block, or give the future "
      "of a background save to run_client.commit_after",
      step, reason);
}

void LateWrites::keep_for_user(const fs::path& dir) {
  kept_.push_back(dir);
  if (kept_.size() <= kKeptSaves) return;
  remove_tree(kept_.front());
  kept_.pop_front();
}

}  // namespace run::checkpoint
