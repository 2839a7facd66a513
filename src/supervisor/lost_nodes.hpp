#pragma once

#include <span>

#include "plan/node_counts.hpp"
#include "store/history.hpp"

// What happens when a node is lost, or keeps failing: the run continues on a spare node or with fewer nodes,
// or else is requeued without that node. coordinator/lost_worker.cpp notices the loss, Machine::check_nodes
// in deciding.cpp adds the losses that Slurm reports, and `decide` in policy.cpp calls the two functions
// here.
namespace run::supervisor {

struct BadNodes {
  Strings lost;                 // nodes that do not answer, so no job step can start on them
  Strings left_out;             // the lost nodes, and the nodes that keep failing
  std::vector<Fault> evidence;  // against each node that the last attempt has added
};

// Finds the bad nodes of the last attempt's allocation.
BadNodes find_bad_nodes(std::span<const store::Attempt> attempts);

struct NodeChoice {
  enum class Kind : uint8_t { kStay, kRequeue, kGiveUp };
  Kind kind = Kind::kStay;
  Strings nodes;  // the nodes to use, for kStay
};

// Chooses as many of the allocation's `nodes` as an attempt may have. `can_replace` says that a requeued job
// would find other nodes in place of those that keep failing.
NodeChoice choose_nodes(const Strings& nodes, const plan::NodeCounts& counts, const BadNodes& bad,
                        bool can_requeue, bool can_replace);

}  // namespace run::supervisor
