#pragma once

#include <optional>

#include "config/config.hpp"
#include "layout/layout.hpp"
#include "worker/lead.hpp"

namespace run::worker {

struct Assignment {
  config::Config config;
  layout::Layout task;
  Env env;
  std::optional<int> supervised;      // the attempt's number, if a supervisor gave it
  std::optional<AttemptRef> attempt;  // the lead must have it; the others learn it from the lead
};

// The first task on the step's first node, wherever rank 0 is.
bool is_lead(const layout::Layout& task);

// Takes one task through an attempt, and returns the status to exit with. All workers return the same.
int run_worker(const Assignment& assignment);

}  // namespace run::worker
