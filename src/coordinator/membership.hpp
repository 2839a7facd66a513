#pragma once

#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include "coordinator/contact.hpp"
#include "layout/layout.hpp"
#include "protocol/messages.hpp"

namespace run::coordinator {

using ConnectionId = uint64_t;

// A worker that has arrived, and is not lost.
struct Member {
  ConnectionId id = 0;
  protocol::Arrive arrival;
  Contact contact;
  bool is_in_attempt = false;  // from an attempt's Prepare until the worker's Done
  bool was_signalled = false;
  protocol::Heartbeat heartbeat;  // its latest one in this attempt
};

// Which of a job step's workers have arrived, and what is known of each.
class Membership {
 public:
  explicit Membership(layout::Layout job_step);

  // Adds the worker, or returns why it cannot belong to this job step.
  std::optional<std::string> add(ConnectionId id, const protocol::Arrive& arrival, Time now);
  void remove(ConnectionId id);

  Member* find(ConnectionId id);
  const Member& at(ConnectionId id) const { return members_.at(id); }
  auto all() const { return std::views::values(members_); }
  int size() const { return static_cast<int>(members_.size()); }

  int expected() const { return job_step_.world_size; }
  int arrived() const { return arrived_; }
  bool is_complete() const { return arrived_ == expected(); }
  // "gpu02 (1 of 2), gpu03", or "workers 2, 3" where the launcher does not name the hosts.
  std::string missing() const;
  Strings missing_hosts() const;

  void begin_attempt();
  void note_ranks_gone(Member& member);
  bool any_in_attempt() const { return !in_attempt_.empty(); }
  const std::set<ConnectionId>& in_attempt() const { return in_attempt_; }

  // Returns how many workers have got a signal by now.
  int note_signal(Member& member) { return signalled_ += std::exchange(member.was_signalled, true) ? 0 : 1; }
  int signalled() const { return signalled_; }

  std::vector<ConnectionId> silent_since(Time time) const;

 private:
  layout::Layout job_step_;
  std::vector<bool> has_arrived_;  // by worker
  std::vector<int> missing_on_node_;
  int arrived_ = 0;
  int signalled_ = 0;
  std::map<ConnectionId, Member> members_;
  std::set<ConnectionId> in_attempt_;
};

}  // namespace run::coordinator
