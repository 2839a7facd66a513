#include "checkpoint/commit.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "checkpoint/prune.hpp"
#include "checkpoint/seal.hpp"

namespace run::checkpoint {
namespace {

constexpr const char* kBeforeRestart = "before-restart";

// An empty checkpoint must not cause checkpoints with files to be pruned.
void check_not_empty(const fs::path& staging, int64_t step) {
  if (!list_dir(staging).empty()) return;
  const std::string hint = "save into the folder that the checkpoint gives you";
  const std::vector<Checkpoint> before = list_checkpoints(staging.parent_path());
  if (!before.empty() && !before.front().manifest.value_or(Manifest{}).files.empty())
    throw Error("no rank wrote a file into it", hint);
  warn("the checkpoint of step {} is empty; {}", step, hint);
}

// Moves an earlier checkpoint of the same step out of the way, and returns it if it is still a checkpoint.
std::optional<Checkpoint> rename_earlier_save(const fs::path& dir, int64_t step) {
  if (!examine(dir)) return std::nullopt;
  Checkpoint earlier{dir, step, read_manifest(dir)};
  const fs::path moved = dir.parent_path() / earlier_name(earlier);
  if (!earlier.manifest || examine(moved)) {
    rename_aside(dir, step, "damaged");
    return std::nullopt;
  }
  rename_path(std::exchange(earlier.dir, moved), moved);
  return earlier;
}

// Recreates the checkpoint's folders, empty, at the staging path. If a file appears there later, a writer was
// still running after the commit.
void recreate_folders(const fs::path& checkpoint, const fs::path& staging) {
  create_dir(staging);
  for (const auto& [name, info] : list_tree(checkpoint)) {
    if (S_ISDIR(info.st_mode)) create_dir(staging / name);
  }
}

bool have_same_files(const Checkpoint& one, const Checkpoint& other) {
  return one.manifest && other.manifest && one.manifest->files == other.manifest->files;
}

// Whether a save holds only what was trained before `diverged_step`. A background save may be committed after
// that step, and a program may save a step before it logs that step's loss.
bool is_before_nan(const Save& save, int64_t diverged_step) {
  return save.loss_was_finite && save.id.step != diverged_step;
}

// The newest committed checkpoint that holds only what was trained before `diverged_step`, or null.
const Checkpoint* last_before_nan(const std::vector<Checkpoint>& newest_first, int64_t diverged_step) {
  for (const Checkpoint& one : newest_first) {
    const bool is_that_step = &one == &newest_first.front() && one.step == diverged_step;
    if (one.manifest && !one.manifest->diverged_step && !is_that_step) return &one;
  }
  return nullptr;
}

}  // namespace

Committer::Committer(store::AttemptRef attempt, Retention retention, store::CoordinatorLog& log, Hasher hash)
    : attempt_(std::move(attempt)),
      dir_(attempt_.folder.checkpoints()),
      keep_(retention.keep),
      log_(log),
      hash_(std::move(hash)),
      late_writes_(attempt_, log) {
  if (retention.best) best_.emplace(std::move(*retention.best));
}

std::optional<Checkpoint> Committer::resume_point() {
  // A program may save its initial state before it asks for a checkpoint, and must not resume from that save.
  const bool is_initial = newest_ && is_behind_ && steps_at_commit_ == 0 && !resumed_;
  if (newest_ && !is_initial) return newest_;
  if (resumed_) return resumed_->checkpoint;
  const auto ignored_step = newest_ ? std::optional(newest_->step) : std::nullopt;
  const ResumePoint& point = resumed_.emplace(find_resume_point(attempt_, ignored_step, log_, hash_));
  newest_.reset();
  to_set_aside_ = point.skipped;
  if (point.checkpoint && point.checkpoint->manifest && point.checkpoint->manifest->diverged_step) {
    diverged_step_ = point.checkpoint->manifest->diverged_step;
    log_.loss(diverged_step_);
  }
  // Files in a skipped checkpoint's staging folder show that it is incomplete, so that folder must stay.
  if (point.skipped.empty()) remove_leftovers(dir_, attempt_.number);
  return point.checkpoint;
}

std::optional<Checkpoint> Committer::commit(const Save& save) {
  const auto began_at = Clock::now() - save.writing;
  store::check_may_write(attempt_);
  late_writes_.set_aside_unfinished();
  if (late_writes_.refuse_if_unfinished(save)) return std::nullopt;
  const fs::path staging = staging_dir(attempt_, save.id);
  refresh_down_to(staging, dir_);
  check_not_empty(staging, save.id.step);
  // Only run::train writes receipts, and its saves always have `repeat` 0.
  SealedFiles sealed = seal(staging, /*has_receipts=*/save.id.repeat == 0, hash_);
  if (!sealed.outside_links.empty() && !std::exchange(warned_of_links_, true)) {
    warn("{} in the checkpoint of step {} links to a file outside it; if that changes, it cannot be resumed",
         sealed.outside_links.front(), save.id.step);
  }

  store::check_may_write(attempt_);  // again, since hashing may have taken minutes
  protect_earlier_work(save);
  Checkpoint committed =
      publish(save, staging,
              {save.id.step, attempt_.number, epoch_seconds(), 0, "", std::nullopt, std::move(sealed.files)});
  const bool advanced = is_progress(save, committed);
  std::tie(newest_, steps_at_commit_) = std::tie(committed, save.steps_made);
  late_writes_.watch(committed, sealed.written);
  if (best_) best_->add_checkpoint(committed, save.deferred);
  link_and_prune(save.may_be_writing);
  const Duration total = time_since(began_at);
  last_save_time_ = {total, save.pause.value_or(total)};
  paused_ += last_save_time_.pause;
  log_.checkpoint(committed.step, advanced,
                  {seconds_of(total), seconds_of(last_save_time_.pause), seconds_of(paused_)});
  return committed;
}

// Protects the earlier checkpoints that must survive the pruning after this commit.
void Committer::protect_earlier_work(const Save& save) {
  if (best_) best_->use_earlier_value();
  for (const Skipped& one : to_set_aside_) set_aside(one, log_);
  to_set_aside_.clear();
  if (resumed_ || newest_) return;
  for (const Checkpoint& one : list_checkpoints(dir_)) {
    if (one.step <= save.id.step) continue;
    warn("the program saves step {} without having asked for its checkpoint of step {}, which stays as {}",
         save.id.step, one.step, (dir_ / kBeforeRestart).string());
    add_label(one.dir, kBeforeRestart);
    is_behind_ = true;
    return;
  }
}

Checkpoint Committer::publish(const Save& save, const fs::path& staging, Manifest manifest) {
  for (const Checkpoint& one : list_checkpoints(dir_))
    manifest.sequence = std::max(manifest.sequence, one.sequence());
  ++manifest.sequence;
  if (save.may_be_writing) manifest.staging = staging.filename();
  if (diverged_step_ && is_before_nan(save, *diverged_step_)) {
    add_label(staging, kBeforeNan);
  } else {
    manifest.diverged_step = diverged_step_;
  }
  write_manifest(staging, manifest);

  Checkpoint committed{dir_ / name_of_step(save.id.step), save.id.step, std::move(manifest)};
  const auto earlier = rename_earlier_save(committed.dir, committed.step);
  late_writes_.note_rename(committed.dir, earlier ? earlier->dir : scratch_path(dir_));
  rename_path(staging, committed.dir);
  if (save.may_be_writing) recreate_folders(committed.dir, staging);
  sync_path(dir_);
  // If a step is saved twice, with the same result or no training in between, only the later save is kept.
  if (earlier && earlier->sequence() + 1 == committed.sequence() && !save.may_be_writing &&
      (save.steps_made == steps_at_commit_ || have_same_files(*earlier, committed)) &&
      std::ranges::includes(labels_of(committed.dir), labels_of(earlier->dir)))
    remove_checkpoint(earlier->dir);
  return committed;
}

// Whether the checkpoint is ahead of all that the run had before. Step numbers cannot tell, since they may
// start again in each epoch. So it counts as ahead if the attempt has resumed, and has committed more new
// checkpoints than it skipped when it resumed.
bool Committer::is_progress(const Save& save, const Checkpoint& committed) {
  if (!resumed_ || !resumed_->checkpoint) return false;
  const Checkpoint& start = *resumed_->checkpoint;
  if (save.steps_made != steps_at_commit_ || committed.step != (newest_ ? newest_->step : start.step))
    ++new_checkpoints_;
  int64_t went_back_by = std::ssize(resumed_->skipped);
  for (const Skipped& one : resumed_->skipped)
    went_back_by = std::max(went_back_by, one.checkpoint.sequence() - start.sequence());
  return new_checkpoints_ > went_back_by &&
         !(start.step == committed.step && have_same_files(start, committed));
}

void Committer::note_loss(int64_t step, bool is_finite) {
  if (is_finite != diverged_step_.has_value()) return;
  diverged_step_ = is_finite ? std::nullopt : std::optional(step);
  log_.loss(diverged_step_);
  if (is_finite) return;
  store::check_may_write(attempt_);
  std::vector<Checkpoint> usable = list_checkpoints(dir_);
  for (const Skipped& skipped : to_set_aside_)
    std::erase_if(usable, [&](const Checkpoint& one) { return one.dir == skipped.checkpoint.dir; });
  if (const Checkpoint* last = last_before_nan(usable, step)) {
    add_label(last->dir, kBeforeNan);
    update_links(dir_, list_checkpoints(dir_));
  }
}

void Committer::note_monitored(int64_t step, double value) {
  if (best_ && best_->add_value(step, value)) update_links(dir_, list_checkpoints(dir_));
}

void Committer::link_and_prune(bool newest_may_be_unfinished) const {
  std::vector<Checkpoint> all = list_checkpoints(dir_);
  // A checkpoint without a sequence number is listed first while `last` points to it, so move the new
  // checkpoint to the front.
  if (newest_)
    std::ranges::stable_partition(
        all, [&](const Checkpoint& one) { return one.sequence() == newest_->sequence(); });
  update_links(dir_, all);
  prune(all, newest_may_be_unfinished ? std::max<size_t>(keep_, 2) : keep_);
  remove_leftovers(dir_, attempt_.number);
}

// A program that has finished will never save again, so the files of a save that it left are kept for the
// user.
void Committer::keep_uncommitted_saves() {
  for (const fs::path& staging : staging_dirs_of(attempt_)) {
    const int64_t step = step_of_staging_path(staging.filename()).value_or(0);
    if ((newest_ && step <= newest_->step) || !first_file_in(staging)) continue;
    const Checkpoint kept{rename_aside(staging, step, "uncommitted")};
    const char* reason = "the program exited before it was committed, as it does with os._exit";
    log_.passed_over({Checkpoint{dir_ / name_of_step(step)}.path_in_run(), reason, kept.path_in_run()});
    warn("the save of step {} may be incomplete: {}. Its files are in {}", step, reason, kept.dir.string());
  }
}

void Committer::close(bool exited_cleanly, bool has_finished) {
  store::check_may_write(attempt_);
  late_writes_.set_aside_unfinished();
  if (has_finished) keep_uncommitted_saves();
  // This comes before any write, since the disk may be full.
  remove_staging_dirs(attempt_);
  if (!newest_) return;
  if (best_) best_->use_earlier_value();
  link_and_prune(!exited_cleanly);
  // run::train labels its best checkpoint itself.
  if (best_ && !examine(dir_ / "best")) {
    warn(
        "checkpoint.keep_best kept nothing, since no checkpoint has a logged {}; set train.monitor to a "
        "metric that the program logs",
        best_->monitor().metric);
  }
}

}  // namespace run::checkpoint
