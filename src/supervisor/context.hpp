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
  bool is_evaluation = false;  // of another run

  bool holds_run() const { return store::holds_run(folder, run_id); }
};

// Reads the run in `dir`, and finds this process's allocation. It throws if `expected_id` is given and the
// folder holds another run. With `local`, it ignores the Slurm job that the environment shows.
Context read_context(const fs::path& dir, const std::optional<std::string>& expected_id, bool local,
                     const Env& env);

// Describes the failure of a line of setup.job, with the help of the job's log.
Fault setup_fault(const Context& run, const std::string& line);

}  // namespace run::supervisor
