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
  };

  fs::path cwd;
  std::optional<Program> setup;  // only the node's first worker has one
  std::vector<Program> ranks;
  std::set<int> gpus;  // that those ranks use, by CUDA's index
};

// Throws an Error if the node cannot run the ranks. `socket` is where they will reach their worker.
Node plan_node(const config::Config& config, const layout::Layout& task, const protocol::Prepare& attempt,
               const fs::path& local_dir, const std::string& socket, const Env& env);

// The address at which the ranks reach this task's host, if it has rank 0.
std::string master_address(const config::Config& config, const layout::Layout& task, const Env& env);

}  // namespace run::worker
