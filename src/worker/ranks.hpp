#pragma once

#include <functional>
#include <vector>

#include "base/fault.hpp"
#include "base/files.hpp"
#include "base/loop.hpp"
#include "base/process.hpp"
#include "plan/rank.hpp"

namespace run::worker {

// The processes of one worker's ranks. Each writes straight to its log, so its output costs the worker
// nothing.
class Ranks {
 public:
  struct Handlers {
    std::function<void(const Fault&)> failed;
    std::function<void()> gone;  // every rank, and everything that they started
  };

  Ranks(Loop& loop, std::string host, Handlers handlers);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  // Throws an Error if the rank cannot start.
  void start(int rank, const plan::Rank& program, const fs::path& cwd, const fs::path& log);

  // Call on SIGCHLD.
  void collect();

  // Asks the ranks to end, and kills what is left after a few seconds.
  void end();
  void kill();

  bool are_gone() const { return gone_; }

 private:
  struct Process {
    int rank;
    pid_t pid;  // also names its process group
    fs::path log;
    off_t log_start;
    bool running = true;
  };

  Fault describe(const Process& process, const Exit& exit) const;

  Loop& loop_;
  std::string host_;
  Handlers handlers_;
  std::vector<Process> processes_;
  Loop::Handle kill_timer_;
  bool ending_ = false;
  bool gone_ = false;
};

}  // namespace run::worker
