#include "plan/node_counts.hpp"

#include <algorithm>

namespace run::plan {

NodeCounts NodeCounts::of(const config::Config& config) {
  const int64_t full = config.integer("resources.nodes");
  const int64_t batch_size = config.find<int64_t>("train.batch_size").value_or(0);
  std::vector<size_t> counts{static_cast<size_t>(full)};
  for (int64_t nodes = full - 1; nodes >= config.find<int64_t>("resources.min_nodes").value_or(full);
       --nodes) {
    if (batch_size % (nodes * config.ranks_per_node()) == 0) counts.push_back(static_cast<size_t>(nodes));
  }
  return NodeCounts(std::move(counts));
}

size_t NodeCounts::fitting(size_t available) const {
  const auto found = std::ranges::find_if(counts_, [&](size_t count) { return count <= available; });
  return found != counts_.end() ? *found : 0;
}

bool outlives_lost_node(const config::Config& config) {
  return config.count("resources.spare_nodes") > 0 || NodeCounts::of(config).can_shrink();
}

}  // namespace run::plan
