#pragma once

#include <set>
#include <vector>

#include "base/error.hpp"
#include "plan/rank.hpp"
#include "protocol/messages.hpp"
#include "store/run_folder.hpp"

namespace run::worker {

// Something is wrong with this node, and another node might work.
class NodeError : public Error {
 public:
  using Error::Error;
};

// What a worker will start on this node, worked out and checked before any rank starts anywhere.
struct Node {
  struct Program {
    int rank;
    plan::Rank plan;
    fs::path log;
    std::optional<plan::Rank> next;  // for the next attempt's warm start, without a checkpoint
  };

  int attempt = 0;
  fs::path cwd;
  fs::path local_dir;
  std::optional<Program> setup;  // only the node's first worker has one
  std::vector<Program> ranks;
  std::set<int> gpus;  // that those ranks use, by CUDA's index
};

// Where the ranks reach their worker.
struct Sockets {
  std::string now;
  std::string in_next_attempt;
};

// Throws an Error if the node cannot run the ranks.
Node plan_node(const config::Config& config, const layout::Layout& task, const protocol::Prepare& attempt,
               const fs::path& local_dir, const Sockets& sockets, const Env& env);

// The address at which the ranks reach this task's host, if it has rank 0.
std::string master_address(const config::Config& config, const layout::Layout& task, const Env& env);

}  // namespace run::worker
