#include "coordinator/membership.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace run::coordinator {

std::string host_of(const layout::Layout& task) {
  return task.launcher == layout::Launcher::kSlurm ? task.hosts.at(static_cast<size_t>(task.node_rank))
                                                   : host_name();
}

Membership::Membership(layout::Layout step)
    : step_(std::move(step)),
      present_(static_cast<size_t>(step_.world_size)),
      missing_on_node_(step_.tasks_per_node) {}

std::optional<std::string> Membership::add(const protocol::Arrive& arrival) {
  const auto worker = static_cast<size_t>(arrival.worker);
  const auto node = static_cast<size_t>(arrival.node);
  const bool has_room =
      missing_on_node_.empty() || (node < missing_on_node_.size() && missing_on_node_[node] > 0);
  if (worker < present_.size() && present_[worker]) return fmt::format("worker {} is here already", worker);
  if (worker >= present_.size() || !has_room) {
    return fmt::format("the step has no worker {} on node {}", arrival.worker, arrival.node);
  }
  present_[worker] = true;
  if (!missing_on_node_.empty()) --missing_on_node_[node];
  ++arrived_;
  return std::nullopt;
}

std::string Membership::missing() const {
  constexpr size_t kShown = 20;
  Strings names;
  for (size_t node = 0; node < missing_on_node_.size(); ++node) {
    const int count = missing_on_node_[node];
    const int all = step_.tasks_per_node[node];
    if (count > 0)
      names.push_back(step_.hosts[node] + (count < all ? fmt::format(" ({} of {})", count, all) : ""));
  }
  if (!missing_on_node_.empty()) return abridge(names, kShown);
  for (size_t worker = 0; worker < present_.size(); ++worker) {
    if (!present_[worker]) names.push_back(std::to_string(worker));
  }
  return (names.size() == 1 ? "worker " : "workers ") + abridge(names, kShown);
}

std::string Membership::first_missing_host() const {
  const auto found = std::ranges::find_if(missing_on_node_, [](int count) { return count > 0; });
  return found == missing_on_node_.end() ? ""
                                         : step_.hosts[static_cast<size_t>(found - missing_on_node_.begin())];
}

}  // namespace run::coordinator
