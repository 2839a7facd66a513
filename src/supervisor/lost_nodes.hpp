#pragma once

#include <span>

#include "store/history.hpp"

// What happens when a node is lost, or keeps failing: the run goes on with a spare node, or else goes back to
// the queue without it. coordinator/lost_worker.cpp is where a loss is noticed.
namespace run::supervisor {

struct BadNodes {
  Strings lost;      // they do not answer, so no job step can start on them
  Strings left_out;  // those, and the ones that keep failing
};

// Of the last attempt's allocation.
BadNodes find_bad_nodes(std::span<const store::Attempt> attempts);

struct NodeChoice {
  enum class Kind : uint8_t { kStay, kRequeue, kGiveUp };
  Kind kind = Kind::kStay;
  Strings nodes;  // to stay on
};

// Chooses `needed` of the allocation's `nodes`. `can_replace` says that a requeued job would find other nodes
// in place of those that keep failing.
NodeChoice choose_nodes(const Strings& nodes, size_t needed, const BadNodes& bad, bool can_requeue,
                        bool can_replace);

}  // namespace run::supervisor
