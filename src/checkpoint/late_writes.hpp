#pragma once

#include <deque>

#include "checkpoint/catalog.hpp"
#include "checkpoint/save.hpp"
#include "store/events.hpp"

namespace run::checkpoint {

// Detects saves whose files were still being written after their checkpoint block had ended, and makes sure
// that no resume uses them. They may be all that the program has saved, so the last two stay on the disk.
class LateWrites {
 public:
  LateWrites(store::AttemptRef attempt, store::CoordinatorLog& log)
      : attempt_(std::move(attempt)), log_(log) {}

  // Returns true if the save is clearly unfinished. Its folder is then left in place, so that the writer can
  // finish.
  bool refuse_if_unfinished(const Save& save);

  // Watches a checkpoint during the next few commits. `written` is the latest modification time of its hashed
  // files.
  void watch(const Checkpoint& checkpoint, double written);
  // The checkpoint at `from` has been renamed.
  void note_rename(const fs::path& from, const fs::path& to);

  // Sets aside the saves that were refused, and the watched checkpoints that have been written to.
  void set_aside_unfinished();

 private:
  struct Watched {
    Checkpoint checkpoint;
    double written;
  };
  struct Refused {
    SaveId id;
    store::PassedOver record;
  };

  void warn_once(int64_t step, const std::string& reason);
  void keep_for_user(const fs::path& dir);

  store::AttemptRef attempt_;
  store::CoordinatorLog& log_;
  std::deque<Watched> watched_;
  std::vector<Refused> refused_;
  std::deque<fs::path> kept_;
  bool warned_ = false;
};

}  // namespace run::checkpoint
