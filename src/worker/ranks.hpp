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
    std::function<void()> node_is_set_up;
    std::function<void()> gone;  // every rank, and everything that they started
  };

  Ranks(Loop& loop, std::string host, Handlers handlers);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  // These two throw an Error if the program cannot start. What a node's set-up leaves running lives as long
  // as the ranks.
  void set_up_node(const plan::Rank& program, const fs::path& cwd, const fs::path& log);
  void start(int rank, const plan::Rank& program, const fs::path& cwd, const fs::path& log);

  // Call on SIGCHLD.
  void collect();

  // Asks the ranks to end, and kills what is left after a few seconds.
  void end();
  void kill();

  bool are_gone() const { return gone_; }

 private:
  struct Process {
    std::optional<int> rank;  // nothing for the set-up of the node
    pid_t pid;                // also names its process group
    fs::path log;
    off_t log_start;
    bool running = true;
  };

  void spawn_one(std::optional<int> rank, const plan::Rank& program, const fs::path& cwd,
                 const fs::path& log);
  Fault describe(const Process& process, const Exit& exit) const;

  Loop& loop_;
  std::string host_;
  Handlers handlers_;
  std::vector<Process> processes_;
  Loop::Handle kill_timer_;
  bool started_ = false;
  bool ending_ = false;
  bool gone_ = false;
};

}  // namespace run::worker
