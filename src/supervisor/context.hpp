#pragma once

#include "base/env.hpp"
#include "config/config.hpp"
#include "slurm/job.hpp"
#include "store/events.hpp"
#include "store/identity.hpp"

namespace run::supervisor {

// The run that is being looked after, and from where.
struct Context {
  store::RunFolder folder;
  config::Config config;
  store::Allocation allocation;
  Env env;
  std::string run_id;

  bool holds_run() const { return store::holds_run(folder, run_id); }
  slurm::Job job() const { return {allocation.job_id.value_or("")}; }
};

}  // namespace run::supervisor
