#pragma once

#include "base/env.hpp"
#include "base/signals.hpp"
#include "slurm/job.hpp"
#include "store/run_folder.hpp"

namespace run::cli {

// Waits until the run's job has ended for good, and returns the status to exit with. Ctrl-C ends only the
// wait.
int wait_for_job(const store::RunFolder& folder, const slurm::Job& job, const Env& env,
                 const Signals& signals);

}  // namespace run::cli
