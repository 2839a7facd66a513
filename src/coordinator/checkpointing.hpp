#pragma once

#include <functional>

#include "base/background.hpp"
#include "checkpoint/commit.hpp"
#include "checkpoint/pattern.hpp"
#include "config/config.hpp"
#include "coordinator/pending_saves.hpp"
#include "coordinator/rewrite_watch.hpp"

namespace run::coordinator {

// The coordinator's part in checkpoints: it finds the one to resume from, and commits each save once all
// ranks have finished it. The file system is used on the background thread, and the handlers are called from
// the loop.
class Checkpointing {
 public:
  struct Handlers {
    std::function<void(const protocol::Message&)> announce;
    std::function<void(const Fault&)> failed;
    std::function<void()> save_has_grown;
  };

  Checkpointing(Loop& loop, Background& background, const config::Config& config,
                const store::AttemptRef& attempt, store::CoordinatorLog& log, Handlers handlers);

  // Calls back with the match of recovery.checkpoint_glob to resume from, or with an empty path.
  void pick_file(std::function<void(const std::string&)> then);
  // Returns the answer if it is known. Otherwise it is announced to all once it is.
  std::optional<protocol::Latest> find_latest();

  void add(const protocol::Saved& part);
  void measure_saves();
  // For the background thread: takes note of the loss and of the monitored metric in a line of metrics.
  void note_metrics(const Json& values, std::optional<bool> loss_is_finite);

  // Whether ranks are waiting for us.
  bool is_working() const { return working_ > 0; }
  std::optional<diagnose::Straggler> straggler() const { return pending_.straggler(); }

  void note_fault(const Fault& fault);
  // Removes unfinished saves. Call it once the ranks are gone.
  void close(bool exited_cleanly);

 private:
  void work(const Background::Work& work, const std::string& what, Loop::Callback then, int retries = 0);

  Loop& loop_;
  Background& background_;
  store::AttemptRef attempt_;
  std::optional<checkpoint::Pattern> pattern_;
  std::string monitored_;  // empty without checkpoint.keep_best
  Handlers handlers_;

  PendingSaves pending_;
  std::optional<RewriteWatch> rewrites_;
  Loop::Handle retry_timer_;
  bool doubts_rewrite_ = false;
  bool asked_ = false;
  std::optional<protocol::Latest> latest_;
  int working_ = 0;
  bool measuring_ = false;

  // Only the background thread touches these.
  store::CoordinatorLog& log_;
  checkpoint::Committer committer_;
  std::optional<uintmax_t> measured_;
};

}  // namespace run::coordinator
