#pragma once

#include "slurm/sbatch.hpp"
#include "submit/launch.hpp"

// Submits runs with sbatch: a single run as one job, and the points of a sweep as job arrays.
namespace run::submit {

// One call of sbatch.
struct Submission {
  std::vector<size_t> runs;  // indices into LaunchRequest::runs
  Strings job_ids;           // one for each run; empty unless sbatch returned a job id
  slurm::Answer answer;
};

// Records each answer in the runs' events. If sbatch returns no job id, it submits nothing more, and the
// remaining runs count as refused.
std::vector<Submission> enqueue(LaunchRequest& request, const Env& env, const Signals& signals);

// The parts of `enqueue`. `members` are the indices of the runs that the script is for.
std::vector<Submission> enqueue_sweep(LaunchRequest& request, const store::Sweep& sweep, const Env& env,
                                      const Signals& signals);
Env sbatch_env_for(const config::Config& config, const Env& env);
slurm::Answer submit_script(const fs::path& script, std::vector<ReadyRun>& runs,
                            const std::vector<size_t>& members, const Strings& after_jobs, const Env& env,
                            const Signals& signals);
void record_answers(std::vector<ReadyRun>& runs, const Submission& submission);

// Warns if Slurm has accepted a job that it can never start, or that gets too few CPUs for its GPUs.
void warn_if_unschedulable(const std::vector<ReadyRun>& runs, const std::vector<Submission>& submissions,
                           const Env& env, const Signals& signals);

}  // namespace run::submit
