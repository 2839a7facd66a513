#pragma once

#include <optional>

#include "config/config.hpp"
#include "layout/layout.hpp"
#include "protocol/supervisor_address.hpp"
#include "store/identity.hpp"

namespace run::worker {

// What a task knows when it starts.
struct Assignment {
  config::Config config;
  layout::Layout task;
  Env env;
  std::optional<int> supervised;             // the job step's first attempt, if a supervisor started it
  std::optional<store::AttemptRef> attempt;  // only the task that hosts the coordinator has it

  std::optional<protocol::SupervisorAddress> supervisor() const {
    const bool in_job_step = task.launcher == layout::Launcher::kSlurm;
    return supervised ? protocol::SupervisorAddress::from(env, in_job_step) : std::nullopt;
  }
};

// The coordinator runs in the first task on the job step's first node, which need not have rank 0.
inline bool hosts_coordinator(const layout::Layout& task) {
  const bool in_job_step = task.launcher == layout::Launcher::kSlurm;
  return in_job_step ? task.node_rank == 0 && task.local_rank == 0 : task.rank == 0;
}

}  // namespace run::worker
