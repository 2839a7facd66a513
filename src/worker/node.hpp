#pragma once

#include <vector>

#include "plan/rank.hpp"
#include "protocol/messages.hpp"
#include "store/run_folder.hpp"
#include "worker/local_dir.hpp"

namespace run::worker {

// What a worker will start on this node, worked out and checked before any rank starts anywhere.
class Node {
 public:
  struct Program {
    int rank;
    plan::Rank plan;
    fs::path log;
  };

  // Throws an Error if the node cannot run the ranks. `key` makes the name of the local folder hard to guess.
  Node(const config::Config& config, const layout::Layout& task, const protocol::Prepare& attempt,
       const std::string& key, const Env& env);

  const fs::path& cwd() const { return cwd_; }
  const std::optional<Program>& setup() const { return setup_; }  // only the node's first worker has one
  const std::vector<Program>& ranks() const { return ranks_; }

 private:
  LocalDir local_dir_;
  fs::path cwd_;
  std::optional<Program> setup_;
  std::vector<Program> ranks_;
};

// The address at which the ranks reach this task's host, if it has rank 0.
std::string master_address(const config::Config& config, const layout::Layout& task, const Env& env);

}  // namespace run::worker
