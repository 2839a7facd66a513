#pragma once

#include "runs/status_query.hpp"
#include "supervisor/context.hpp"

// Implements --after. Slurm holds the job until the other runs' jobs have ended, successfully or not
// (afterany). Slurm's afterok would give up on a run that continues under a new job id, so the job itself
// checks the other runs when it starts.
namespace run::supervisor {

// What a run still has to wait for before it can start.
struct Wait {
  Strings jobs;             // the jobs of the runs that have not ended yet
  std::string obstacle;     // "gpt/run_3 is failed", if one will not complete
  std::string elsewhere;    // the label of a run that has no batch job to wait for
  std::string check_error;  // why the status of a run could not be read
};
Wait wait_for(const std::vector<runs::Run>& earlier);

// Adds the unfinished evaluations on which the ranking of a sweep depends, since its best point is known only
// after them.
std::vector<store::RunFolder> with_ranking_evaluations(std::vector<store::RunFolder> earlier);

// sbatch's option to wait for these jobs, on top of the config's own; none if there are no jobs.
Strings dependency_option(const config::Config& config, const Strings& jobs);

// Returns 0 if the run may start. Otherwise it has ended the run, or has submitted another job that waits.
int check_dependencies(const Context& run);

// Ends the run as cancelled, and returns the status to exit with.
int cancel_before_start(const Context& run, const std::string& obstacle, const std::string& hint);

}  // namespace run::supervisor
