#pragma once

#include "checkpoint/best.hpp"
#include "checkpoint/late_writes.hpp"
#include "checkpoint/resume.hpp"

namespace run::checkpoint {

struct Retention {
  size_t keep = 1;
  std::optional<Monitor> best;
};

// The only writer of checkpoints/ during an attempt. A crash or an error at any moment leaves the committed
// checkpoints intact. Only one thread at a time may use it.
class Committer {
 public:
  Committer(store::AttemptRef attempt, Retention retention, store::CoordinatorLog& log,
            Hasher hash = hash_here);

  // Returns the checkpoint that `find_resume_point` chooses or, after a commit, the one committed last.
  std::optional<Checkpoint> resume_point();

  // Syncs and hashes the staged files, writes their manifest, renames the folder into place, updates the
  // links, and only then prunes. If the save is still being written, it reports that and returns nothing.
  std::optional<Checkpoint> commit(const Save& save);
  const SaveTime& last_save_time() const { return last_save_time_; }

  // The program has logged a loss, or a value of the metric that `Retention::best` names.
  void note_loss(int64_t step, bool is_finite);
  void note_monitored(int64_t step, double value);

  // Call this after the ranks have exited. `exited_cleanly` means that their background writers had time to
  // finish, and `has_finished` that nothing told them to stop.
  void close(bool exited_cleanly, bool has_finished = false);

 private:
  void protect_earlier_work(const Save& save);
  Checkpoint publish(const Save& save, const fs::path& staging, Manifest manifest);
  bool is_progress(const Save& save, const Checkpoint& committed);
  void keep_uncommitted_saves();
  void link_and_prune(bool newest_may_be_unfinished) const;

  store::AttemptRef attempt_;
  fs::path dir_;
  size_t keep_;
  std::optional<BestCheckpoint> best_;
  store::CoordinatorLog& log_;
  Hasher hash_;
  LateWrites late_writes_;

  std::optional<ResumePoint> resumed_;
  std::vector<Skipped> to_set_aside_;  // they are renamed at the first commit
  std::optional<Checkpoint> newest_;   // of this attempt's commits
  bool is_behind_ = false;             // it saved a lower step than the run had, without having resumed
  int64_t steps_at_commit_ = 0;
  int64_t new_checkpoints_ = 0;  // commits that came after more training
  std::optional<int64_t> diverged_step_;
  bool warned_of_links_ = false;
  SaveTime last_save_time_;
  Duration paused_{};  // by all saves of this attempt
};

}  // namespace run::checkpoint
