#pragma once

#include "base/env.hpp"
#include "config/config.hpp"
#include "slurm/job.hpp"
#include "store/events.hpp"

namespace run::supervise {

// The run that is being looked after, and from where.
struct Context {
  store::RunFolder folder;
  config::Config config;
  store::Allocation allocation;
  Env env;

  slurm::Job job() const { return {allocation.job_id.value_or("")}; }
};

}  // namespace run::supervise
