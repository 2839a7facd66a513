#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layout/layout.hpp"
#include "protocol/messages.hpp"

namespace run::coordinator {

// The name of the host that this task is on.
std::string host_of(const layout::Layout& task);

// Which of a step's workers have arrived.
class Membership {
 public:
  explicit Membership(layout::Layout step);

  // Counts the worker in, or says why it cannot be one of ours.
  std::optional<std::string> add(const protocol::Arrive& arrival);

  int expected() const { return step_.world_size; }
  int arrived() const { return arrived_; }
  bool is_complete() const { return arrived_ == expected(); }

  // "gpu02 (1 of 2), gpu03", or "workers 2, 3" where the launcher does not name the hosts.
  std::string missing() const;
  std::string first_missing_host() const;

 private:
  layout::Layout step_;
  std::vector<bool> present_;
  std::vector<int> missing_on_node_;
  int arrived_ = 0;
};

}  // namespace run::coordinator
