#pragma once

#include <optional>

#include "config/config.hpp"
#include "layout/layout.hpp"
#include "protocol/supervisor_address.hpp"
#include "store/identity.hpp"

namespace run::worker {

struct Assignment {
  config::Config config;
  layout::Layout task;
  Env env;
  std::optional<int> supervised;  // the attempt's number, if a supervisor gave it
  std::optional<store::AttemptRef>
      attempt;  // the coordinator must have it; the others learn it from the coordinator

  std::optional<protocol::SupervisorAddress> supervisor() const;
};

struct Result {
  int status = 0;  // to exit with; it is the same for all workers that the coordinator could reach
  bool lost_coordinator = false;
  bool lost_supervisor = false;
};

// The first task on the step's first node, wherever rank 0 is.
bool hosts_coordinator(const layout::Layout& task);

// Takes one task through an attempt.
Result run_worker(const Assignment& assignment);

// Removes the node's folder, which a failed attempt has kept for a successor that did not come.
void tidy_node(const Assignment& assignment);

}  // namespace run::worker
