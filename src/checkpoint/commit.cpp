#include "checkpoint/commit.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "checkpoint/prune.hpp"
#include "checkpoint/seal.hpp"
#include "checkpoint/verify.hpp"

namespace run::checkpoint {
namespace {

constexpr size_t kWatchedCommits = 3;
constexpr size_t kKeptUnfinished = 2;

// Why the save cannot be whole, if there is a sign of that.
std::optional<std::string> find_writer(const Save& save, const fs::path& staging) {
  if (!save.may_be_writing) return std::nullopt;
  if (!save.open_file.empty()) return save.open_file + " was still open when the checkpoint block ended";
  if (std::ranges::all_of(list_tree(staging), [](const TreeEntry& one) { return S_ISDIR(one.info.st_mode); }))
    return "it was still empty when the checkpoint block ended";
  return find_unfinished_shards(staging);
}

// An empty checkpoint must not push out those that hold something.
void check_not_empty(const fs::path& staging, int64_t step) {
  if (!list_dir(staging).empty()) return;
  const std::string hint = "save into the folder that the checkpoint gives you";
  const std::vector<Checkpoint> before = list_checkpoints(staging.parent_path());
  if (!before.empty() && before.front().manifest && !before.front().manifest->files.empty())
    throw Error("no rank wrote a file into it", hint);
  warn("the checkpoint of step {} is empty; {}", step, hint);
}

// Moves an earlier checkpoint of the same step out of the way, and returns it if it is still a checkpoint.
std::optional<Checkpoint> vacate(const fs::path& dir, int64_t step) {
  if (!examine(dir)) return std::nullopt;
  Checkpoint earlier{dir, step, read_manifest(dir)};
  const fs::path moved = dir.parent_path() / earlier_name(earlier);
  if (!earlier.manifest || examine(moved)) {
    set_aside(dir, step, "damaged");
    return std::nullopt;
  }
  rename_path(std::exchange(earlier.dir, moved), moved);
  return earlier;
}

}  // namespace

Committer::Committer(store::AttemptRef attempt, Retention retention, store::LeadLog& log)
    : attempt_(std::move(attempt)), dir_(attempt_.folder.checkpoints()), keep_(retention.keep), log_(log) {
  if (retention.best) best_.emplace(std::move(*retention.best));
}

std::optional<Checkpoint> Committer::resume_point() {
  if (!recent_.empty()) return recent_.back();
  if (resumed_) return resumed_->checkpoint;
  const ResumePoint& point =
      resumed_.emplace(find_resume_point(attempt_, store::read_history(attempt_.folder), log_));
  if (point.checkpoint && point.checkpoint->manifest && point.checkpoint->manifest->diverged_step) {
    diverged_step_ = point.checkpoint->manifest->diverged_step;
    log_.loss(diverged_step_);
  }
  // A skipped checkpoint's staging folder may be the evidence against it.
  if (point.skipped.empty()) remove_leftovers(dir_, attempt_.number);
  return point.checkpoint;
}

std::optional<Checkpoint> Committer::commit(const Save& save) {
  store::check_may_write(attempt_);
  const fs::path staging = staging_dir(attempt_, save.id);
  if (refuse_unfinished(save, staging)) return std::nullopt;
  check_not_empty(staging, save.id.step);
  const Checkpoint committed = publish(save, staging);
  const bool has_trained = std::exchange(steps_at_commit_, save.steps_made) != save.steps_made;
  const bool advanced = is_ahead(committed, has_trained);
  recent_.push_back(committed);
  if (recent_.size() > kWatchedCommits) {
    if (const auto& manifest = recent_.front().manifest; manifest && !manifest->staging.empty())
      remove_tree(dir_ / manifest->staging);
    recent_.pop_front();
  }
  if (best_) best_->add_checkpoint(committed);
  // Until it is clear that this one is whole, it pushes no other out.
  link_and_prune(save.may_be_writing ? keep_ + 1 : keep_);
  log_.checkpoint(committed.step, advanced);
  return committed;
}

bool Committer::refuse_unfinished(const Save& save, const fs::path& staging) {
  const auto reason = find_writer(save, staging);
  if (!reason) return false;
  log_.passed_over({Checkpoint{dir_ / name_of_step(save.id.step)}.path_in_run(),
                    "it was not committed, since " + *reason + "; see run_client.commit_after"});
  keep_unfinished(save.id.step, staging, *reason);
  return true;
}

Checkpoint Committer::publish(const Save& save, const fs::path& staging) {
  SealedFiles sealed = seal(staging);
  if (!sealed.outside_links.empty() && !std::exchange(warned_of_links_, true)) {
    warn("{} in the checkpoint of step {} links to a file outside it; if that changes, it cannot be resumed",
         sealed.outside_links.front(), save.id.step);
  }
  store::check_may_write(attempt_);  // again, since hashing may have taken minutes
  withdraw_late_saves();
  if (best_) best_->settle();
  int64_t sequence = 0;
  for (const Checkpoint& one : list_checkpoints(dir_)) sequence = std::max(sequence, one.sequence());
  if (resumed_ && !std::exchange(has_set_aside_, true)) {
    for (const Skipped& one : resumed_->skipped) set_aside(one, log_);
  }

  const bool is_watched = save.id.repeat > 0;
  const Manifest manifest{save.id.step,
                          attempt_.number,
                          epoch_seconds(),
                          sequence + 1,
                          is_watched ? staging.filename().string() : "",
                          save.loss_was_finite ? std::nullopt : diverged_step_,
                          std::move(sealed.files)};
  if (diverged_step_ && save.loss_was_finite) add_label(staging, kBeforeNan);
  write_manifest(staging, manifest);
  const Checkpoint committed{dir_ / name_of_step(save.id.step), save.id.step, manifest};
  const auto earlier = vacate(committed.dir, committed.step);
  std::erase_if(recent_, [&](const Checkpoint& one) { return one.dir == committed.dir; });
  rename_path(staging, committed.dir);
  // A writer that is still at work opens its next file here, and so gives itself away.
  if (is_watched) create_dir(staging);
  sync_path(dir_);
  // A step that is saved twice, with the same result or no training in between, needs only the later save.
  const bool is_repeat = earlier && earlier->manifest && earlier->sequence() == sequence &&
                         (save.steps_made == steps_at_commit_ || earlier->manifest->files == manifest.files);
  if (is_repeat && !save.may_be_writing &&
      std::ranges::includes(labels_of(committed.dir), labels_of(earlier->dir)))
    remove_checkpoint(earlier->dir);
  return committed;
}

// Step numbers may start again in each epoch, so they cannot tell whether a checkpoint is ahead of all that
// the run had before. It is if the attempt resumed, trained, and has made up for what it skipped.
bool Committer::is_ahead(const Checkpoint& committed, bool has_trained) {
  if (!resumed_ || !resumed_->checkpoint) return false;
  const Checkpoint& start = *resumed_->checkpoint;
  if (has_trained || committed.step != (recent_.empty() ? start.step : recent_.back().step))
    ++new_checkpoints_;
  const bool is_same = start.manifest && committed.manifest && start.step == committed.step &&
                       start.manifest->files == committed.manifest->files;
  return !is_same && new_checkpoints_ > resumed_->skipped.size();
}

void Committer::withdraw_late_saves() {
  for (const Checkpoint& one : std::exchange(recent_, {})) {
    const auto reason = examine(one.dir) ? find_late_write(one) : std::nullopt;
    if (!reason) {
      recent_.push_back(one);
      continue;
    }
    const fs::path kept = set_aside({one, *reason + "; see run_client.commit_after", /*damaged=*/true}, log_);
    keep_unfinished(one.step, kept, *reason);
  }
}

// These may be all that the program has saved, so the last few are kept for their owner.
void Committer::keep_unfinished(int64_t step, const fs::path& dir, const std::string& reason) {
  if (!std::exchange(warned_of_writer_, true)) {
    warn(
        "the save of step {} cannot be resumed from: {}. If it is written in the background, give its future "
        "to run_client.commit_after",
        step, reason);
  }
  unfinished_.emplace_back(step, dir);
  if (unfinished_.size() <= kKeptUnfinished) return;
  remove_tree(unfinished_.front().second);
  unfinished_.pop_front();
}

void Committer::note_loss(int64_t step, bool is_finite) {
  if (is_finite != diverged_step_.has_value()) return;
  diverged_step_ = is_finite ? std::nullopt : std::optional(step);
  log_.loss(diverged_step_);
  if (!is_finite) label_last_before_nan(step);
}

void Committer::label_last_before_nan(int64_t step) const {
  store::check_may_write(attempt_);
  const std::vector<Checkpoint> all = list_checkpoints(dir_);
  const auto last = std::ranges::find_if(all, [&](const Checkpoint& one) {
    const bool is_skipped =
        resumed_ && !has_set_aside_ && std::ranges::any_of(resumed_->skipped, [&](const Skipped& skipped) {
          return skipped.checkpoint.dir == one.dir;
        });
    // A program may save a step before it logs that step's loss.
    const bool is_same_step = &one == &all.front() && one.step == step && all.size() > 1;
    return one.manifest && !one.manifest->diverged_step && !is_skipped && !is_same_step;
  });
  if (last == all.end()) return;
  add_label(last->dir, kBeforeNan);
  update_links(dir_, all);
}

void Committer::note_monitored(int64_t step, double value) {
  if (best_ && best_->add_value(step, value)) update_links(dir_, list_checkpoints(dir_));
}

void Committer::link_and_prune(size_t keep) const {
  std::vector<Checkpoint> all = list_checkpoints(dir_);
  // Until `last` has moved, it puts a checkpoint without a sequence number ahead of the new one.
  if (!recent_.empty())
    std::ranges::stable_partition(all, [&](const Checkpoint& one) { return one.dir == recent_.back().dir; });
  update_links(dir_, all);
  prune(all, keep);
  remove_leftovers(dir_, attempt_.number);
}

void Committer::close(bool exited_cleanly) {
  store::check_may_write(attempt_);
  const bool has_committed = !recent_.empty();
  withdraw_late_saves();
  for (const auto& [step, dir] : std::exchange(unfinished_, {})) {
    const bool is_staged = !dir.filename().native().starts_with(kStepPrefix);
    if (is_staged && !list_dir(dir).empty())
      note("the save of step {} is kept as {}", step, set_aside(dir, step, "uncommitted").string());
  }
  if (has_committed) {
    if (best_) best_->settle();
    // run::train logs no metrics here, and labels its best checkpoint itself.
    if (best_ && !examine(dir_ / "best") && !best_->has_seen_value()) {
      warn("checkpoint.keep_best had nothing to go by: the program logged no {}; see train.monitor",
           best_->monitor().metric);
    }
    link_and_prune(exited_cleanly ? keep_ : keep_ + 1);
  }
  remove_staging_dirs(attempt_);
}

}  // namespace run::checkpoint
