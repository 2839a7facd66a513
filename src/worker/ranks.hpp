#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/background.hpp"
#include "base/fault.hpp"
#include "base/files.hpp"
#include "base/loop.hpp"
#include "base/process.hpp"
#include "base/process_tree.hpp"
#include "plan/rank.hpp"

namespace run::worker {

// The processes of one worker's ranks. Each writes straight to its log, so its output costs the worker
// nothing.
class Ranks {
 public:
  struct Handlers {
    std::function<void(const Fault&)> failed;
    std::function<void()> node_is_set_up;
    std::function<void()> gone;  // every rank, and everything that they started
  };

  struct Process {
    std::optional<int> rank;  // nothing for the set-up of the node
    pid_t pid;                // also names its process group
    fs::path log;
    off_t log_start;
    std::shared_ptr<const Fd> output;  // shares its position with the rank's
    bool running = true;
  };

  Ranks(Loop& loop, std::string host, Handlers handlers);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks() = default;

  // Starts a rank, or without one the node's set-up, whose leftovers live as long as the ranks. It uses the
  // shared file system, so call it `in_background`, and then `watch`. It throws an Error if the program
  // cannot start.
  static Process start(std::optional<int> rank, const plan::Rank& program, const fs::path& cwd,
                       const fs::path& log);
  void watch(const std::vector<Process>& started);

  // Does work that may block off the loop. Until `then` has been called, no process is collected, and the
  // ranks do not count as gone.
  void in_background(Background::Work work, Loop::Callback then);

  // Call on SIGCHLD.
  void collect();

  // Sends the signal to each rank's program. How the ranks exit from then on is no fault.
  void ask_to_stop(int signal);
  // Sends it only to programs that are ready for it.
  void pass_on(int signal) const;
  // Until they are ended, the ranks neither fail nor count as gone.
  void hold() { phase_ = std::max(phase_, Phase::kHeld); }
  // Asks all processes to end, and kills what is left after a few seconds.
  void end();
  void kill();

  std::vector<Process> running() const;                               // the ranks that do
  std::optional<int> one_that_finished() const { return finished_; }  // with status 0, and unasked
  bool were_cut_short() const { return cut_short_; }
  bool have_started() const { return started_; }
  int64_t output_bytes() const;
  // The ranks' programs that the signal would end before they could finish a save.
  std::vector<ProcessInfo> not_ready_for(int signal) const;

 private:
  enum class Phase : uint8_t { kRunning, kStopping, kHeld, kEnding, kKilling, kGone };

  void ask(const ProcessInfo& process, int signal);
  bool is_awaited() const;
  Fault describe(const Process& process, const Exit& exit) const;  // reads its log

  Loop& loop_;
  std::string host_;
  Handlers handlers_;
  std::vector<Process> processes_;
  std::vector<std::pair<pid_t, std::string>> asked_;  // to stop, with their stamps
  Loop::Handle timer_;
  Loop::Handle trap_timer_;
  Phase phase_ = Phase::kRunning;
  std::optional<int> finished_;
  bool started_ = false;
  bool cut_short_ = false;
  int64_t oom_kills_;
  int background_calls_ = 0;
  DescendantKiller killer_;
  Background background_;  // last, so that it starts no process after the others have been killed
};

}  // namespace run::worker
