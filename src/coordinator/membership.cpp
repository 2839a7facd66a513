#include "coordinator/membership.hpp"

#include <fmt/format.h>

namespace run::coordinator {

Membership::Membership(layout::Layout job_step)
    : job_step_(std::move(job_step)),
      has_arrived_(static_cast<size_t>(job_step_.world_size)),
      missing_on_node_(job_step_.tasks_per_node) {}

std::optional<std::string> Membership::add(ConnectionId id, const protocol::Arrive& arrival, Time now) {
  const auto worker = static_cast<size_t>(arrival.worker);
  const auto node = static_cast<size_t>(arrival.node);
  const bool has_room =
      missing_on_node_.empty() || (node < missing_on_node_.size() && missing_on_node_[node] > 0);
  if (worker < has_arrived_.size() && has_arrived_[worker])
    return fmt::format("worker {} is here already", worker);
  if (worker >= has_arrived_.size() || !has_room)
    return fmt::format("the job step has no worker {} on node {}", arrival.worker, arrival.node);
  has_arrived_[worker] = true;
  if (!missing_on_node_.empty()) --missing_on_node_[node];
  ++arrived_;
  members_[id] = {id, arrival, Contact(now)};
  return std::nullopt;
}

void Membership::remove(ConnectionId id) {
  members_.erase(id);
  in_attempt_.erase(id);
}

Member* Membership::find(ConnectionId id) {
  const auto found = members_.find(id);
  return found != members_.end() ? &found->second : nullptr;
}

std::string Membership::missing() const {
  constexpr size_t kShown = 20;
  Strings names;
  for (size_t node = 0; node < missing_on_node_.size(); ++node) {
    const int count = missing_on_node_[node];
    const int tasks = job_step_.tasks_per_node[node];
    if (count > 0)
      names.push_back(job_step_.hosts[node] +
                      (count < tasks ? fmt::format(" ({} of {})", count, tasks) : ""));
  }
  if (!missing_on_node_.empty()) return abridge(names, kShown);
  for (size_t worker = 0; worker < has_arrived_.size(); ++worker) {
    if (!has_arrived_[worker]) names.push_back(std::to_string(worker));
  }
  return (names.size() == 1 ? "worker " : "workers ") + abridge(names, kShown);
}

Strings Membership::missing_hosts() const {
  Strings hosts;
  for (size_t node = 0; node < missing_on_node_.size(); ++node) {
    if (missing_on_node_[node] > 0) hosts.push_back(job_step_.hosts[node]);
  }
  return hosts;
}

void Membership::begin_attempt() {
  for (auto& [id, member] : members_) {
    member.is_in_attempt = true;
    member.heartbeat = {};
    in_attempt_.insert(in_attempt_.end(), id);
  }
}

void Membership::note_ranks_gone(Member& member) {
  member.is_in_attempt = false;
  member.heartbeat = {.output = member.heartbeat.output, .finished = member.heartbeat.finished};
  in_attempt_.erase(member.id);
}

std::vector<ConnectionId> Membership::silent_since(Time time) const {
  std::vector<ConnectionId> silent;
  for (const auto& [id, member] : members_) {
    if (member.contact.heard_at() < time) silent.push_back(id);
  }
  return silent;
}

}  // namespace run::coordinator
