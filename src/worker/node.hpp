#pragma once

#include <vector>

#include "base/error.hpp"
#include "plan/rank.hpp"
#include "protocol/messages.hpp"
#include "store/run_folder.hpp"

namespace run::worker {

// Something is wrong with this node, and another might do.
class NodeError : public Error {
 public:
  using Error::Error;
};

// What a worker will start on this node, worked out and checked before any rank starts anywhere.
class Node {
 public:
  struct Program {
    int rank;
    plan::Rank plan;
    fs::path log;
  };

  // Throws an Error if the node cannot run the ranks. `socket` is where they will reach their worker.
  Node(const config::Config& config, const layout::Layout& task, const protocol::Prepare& attempt,
       const fs::path& local_dir, const std::string& socket, const Env& env);

  const fs::path& cwd() const { return cwd_; }
  const std::optional<Program>& setup() const { return setup_; }  // only the node's first worker has one
  const std::vector<Program>& ranks() const { return ranks_; }

 private:
  fs::path cwd_;
  std::optional<Program> setup_;
  std::vector<Program> ranks_;
};

// The address at which the ranks reach this task's host, if it has rank 0.
std::string master_address(const config::Config& config, const layout::Layout& task, const Env& env);

}  // namespace run::worker
