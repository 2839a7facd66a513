#pragma once

#include "worker/waiting_process.hpp"

namespace run::worker {

// Keeps a Python process waiting for each of the worker's ranks, with the rank's imports done, and hands
// those processes to the next attempt. Each is the rank's own command, with the next attempt's environment.
class WarmStarts {
 public:
  // `before_launch` is called each time before a process is started.
  WarmStarts(Loop& loop, int ranks_on_node, Loop::Callback before_launch);

  // Returns the addresses for the attempt that begins. The waiting processes have the first already.
  Sockets next_sockets();

  // Call this at each heartbeat while a program that can resume is running. Without `has_stepped`, a process
  // is started once its rank has paused in its imports.
  void keep_ready(const Node& node, bool has_stepped);

  // Kills the processes that this attempt cannot use, and fills in what `ready` says about its start.
  void choose(const Node& node, protocol::Ready& ready);
  // Lets the rank's chosen process run, if it has one.
  std::optional<Ranks::Process> release(const Node::Program& rank);

  std::vector<pid_t> processes() const;

 private:
  struct Rank {
    std::shared_ptr<WaitingProcess> process;
    uintmax_t seen = 0;      // the size of the rank's log of imports at the last look
    uintmax_t imported = 0;  // its size when the process was last told to import
  };

  void follow_imports(const Node& node, const Node::Program& program, uintmax_t size, bool has_stepped);
  void launch(const Node& node, const Node::Program& program, Rank& rank);

  Loop& loop_;
  int ranks_on_node_;
  Loop::Callback before_launch_;
  std::string next_socket_;
  std::optional<int> attempt_;  // the latest that has begun
  std::map<int, Rank> ranks_;
  std::string obstacle_;  // why this attempt keeps no process ready
  bool is_looking_ = false;
  // A child is killed when the thread that started it ends, so this thread lasts as long as the worker.
  Background background_;
};

}  // namespace run::worker
