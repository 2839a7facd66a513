#pragma once

#include "slurm/sbatch.hpp"
#include "submit/launch.hpp"

// Handing runs to sbatch: one as its own job, a sweep's as job arrays.
namespace run::submit {

// One call of sbatch.
struct Submission {
  std::vector<size_t> runs;  // among the launch's
  Strings job_ids;           // theirs; none unless Slurm named a job
  slurm::Answer answer;
};

// Records each answer in the runs' events. After one that names no job, it submits no more, and the
// remaining runs count as refused.
std::vector<Submission> enqueue(LaunchRequest& request, const Env& env, const Signals& signals);

// Warns if Slurm has taken a job that it can never start.
void warn_if_unschedulable(const std::vector<Ready>& runs, const std::vector<Submission>& submissions,
                           const Env& env, const Signals& signals);

}  // namespace run::submit
