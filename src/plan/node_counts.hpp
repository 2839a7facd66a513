#pragma once

#include <vector>

#include "config/config.hpp"

namespace run::plan {

// The numbers of nodes that an attempt may have: resources.nodes, and with resources.min_nodes also each
// smaller one whose ranks can share train.batch_size equally.
class NodeCounts {
 public:
  NodeCounts() = default;
  explicit NodeCounts(std::vector<size_t> largest_first) : counts_(std::move(largest_first)) {}
  static NodeCounts of(const config::Config& config);

  size_t full() const { return counts_.front(); }
  size_t fewest() const { return counts_.back(); }
  bool can_shrink() const { return counts_.size() > 1; }

  // The largest that is possible with so many nodes, or 0 if none is.
  size_t fitting(size_t available) const;

 private:
  std::vector<size_t> counts_{1};
};

// Whether the job can outlive the loss of a node, by means of a spare or by going on with fewer.
bool outlives_lost_node(const config::Config& config);

}  // namespace run::plan
