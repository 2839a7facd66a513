#pragma once

#include "runs/status_query.hpp"
#include "supervisor/context.hpp"

// --after. Slurm holds the job until the other runs' jobs have ended, however. Its own afterok would give up
// on a run that goes on under a new job id; so the job looks for itself, before anything else.
namespace run::supervisor {

// What stands between a run and its start.
struct Wait {
  Strings jobs;             // of the runs that have yet to end
  std::string obstacle;     // "gpt/run_3 is failed", if one will not complete
  std::string elsewhere;    // the label of one that has no job of its own to wait for
  std::string check_error;  // why one could not be checked on
};
Wait wait_for(const std::vector<runs::Run>& earlier);

// sbatch's option to wait for these jobs, on top of the config's own; none if there are no jobs.
Strings dependency_option(const config::Config& config, const Strings& jobs);

// Returns 0 if the run may start. Else it has ended the run, or sent another job to wait on.
int check_dependencies(const Context& run);

}  // namespace run::supervisor
