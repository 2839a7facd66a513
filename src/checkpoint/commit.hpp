#pragma once

#include <deque>

#include "checkpoint/best.hpp"
#include "checkpoint/resume.hpp"
#include "checkpoint/staging.hpp"

namespace run::checkpoint {

// A save that every rank has finished, and what the ranks said about it.
struct Save {
  SaveId id;
  int64_t steps_made = 0;        // in this attempt, before the save began
  bool may_be_writing = false;   // a rank left a thread or a process running, and did not call commit_after
  std::string open_file;         // a file of the save that such a rank still had open
  bool loss_was_finite = false;  // when the save began
};

struct Retention {
  size_t keep = 1;
  std::optional<Monitor> best;
};

// The one writer of checkpoints/ during an attempt. A crash or an error at any moment leaves the checkpoints
// that were committed before as they were. Only one thread at a time may use it.
class Committer {
 public:
  Committer(store::AttemptRef attempt, Retention retention, store::LeadLog& log);

  // The checkpoint to resume from, by `find_resume_point`; after a commit, the one committed last.
  std::optional<Checkpoint> resume_point();

  // Syncs and hashes the staged files, writes their manifest, renames the folder into place, moves the links,
  // and only then prunes. It reports a save that is still being written, and returns nothing for it.
  std::optional<Checkpoint> commit(const Save& save);

  // The program has logged a loss, or a value of the metric that `Retention::best` names.
  void note_loss(int64_t step, bool is_finite);
  void note_monitored(int64_t step, double value);

  // Call it once the ranks are gone. `exited_cleanly` says that any writers of theirs had time to finish.
  void close(bool exited_cleanly);

 private:
  bool refuse_unfinished(const Save& save, const fs::path& staging);
  Checkpoint publish(const Save& save, const fs::path& staging);
  bool is_ahead(const Checkpoint& committed, bool has_trained);
  void withdraw_late_saves();
  void keep_unfinished(int64_t step, const fs::path& dir, const std::string& reason);
  void label_last_before_nan(int64_t step) const;
  void link_and_prune(size_t keep) const;

  store::AttemptRef attempt_;
  fs::path dir_;
  size_t keep_;
  std::optional<BestCheckpoint> best_;
  store::LeadLog& log_;

  std::optional<ResumePoint> resumed_;
  bool has_set_aside_ = false;
  std::deque<Checkpoint> recent_;  // the last few commits, oldest first, which a late writer may yet change
  int64_t steps_at_commit_ = 0;
  size_t new_checkpoints_ = 0;  // commits that came after more training
  std::optional<int64_t> diverged_step_;

  std::deque<std::pair<int64_t, fs::path>> unfinished_;  // the last few saves that had a late writer
  bool warned_of_writer_ = false;
  bool warned_of_links_ = false;
};

}  // namespace run::checkpoint
