#pragma once

#include <string>

#include "base/env.hpp"
#include "base/text.hpp"

namespace run::plan {

// Holds the job's id for a point that shares its job with other points, and so must neither end nor requeue
// it.
constexpr const char* kSharedJobVariable = "RUN_SHARED_JOB";

// A point's place among the points that run side by side on its nodes. It reaches the point's supervisor and
// workers in their environment.
struct Slot {
  static constexpr const char* kVariable = "RUN_SLOT";

  int index = 0;
  int count = 1;
  std::string nodes;  // a host list; empty if the point may use any of the allocation's nodes

  static Slot from(const Env& env);
  std::string value() const;

  // Spreads `count` points, which need `nodes_each` nodes, over an allocation. They share nodes only if there
  // are too few.
  static Slot among(int index, int count, const Strings& allocation, size_t nodes_each);

  // Reorders the list of visible GPUs so that this point's own come first, which are those that its ranks
  // use. Points share GPUs only if there are too few. `installed` counts if no variable lists them.
  void put_own_gpus_first(Env& env, int ranks_per_node, int installed) const;
};

}  // namespace run::plan
