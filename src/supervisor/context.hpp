#pragma once

#include "base/env.hpp"
#include "config/config.hpp"
#include "slurm/job.hpp"
#include "store/events.hpp"
#include "store/identity.hpp"

namespace run::supervisor {

// The run that this process supervises, and the allocation and environment that it is in.
struct Context {
  store::RunFolder folder;
  config::Config config;
  store::Allocation allocation;
  Env env;
  std::string run_id;

  bool holds_run() const { return store::holds_run(folder, run_id); }
};

}  // namespace run::supervisor
