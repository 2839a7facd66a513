#pragma once

#include "submit/fit.hpp"
#include "submit/invocation.hpp"

// The checks of `run doctor` that examine this machine and its cluster.
namespace run::doctor {

using submit::Finding;
using submit::Severity;

Finding check_root(const config::Config& config);
Finding check_command(const config::Config& config, const Env& env);
Finding check_resumes(const config::Config& config);
Finding check_libslurm(const Env& env);

// Reports what sbatch --test-only says about the job.
Finding check_with_sbatch(const config::Config& config, const Env& env);

// Submits a short job with the config's resources and set-up, in which the ranks do an all-reduce. Ctrl-C
// cancels the job, and the result is then empty.
std::optional<Finding> check_live(const config::Config& config, const submit::Invocation& invocation);

// Warns if a limit of the user's QOS or account has no room for so many jobs.
std::optional<Finding> check_queue_limit(const config::Config& config, int64_t jobs, const Env& env);

// Gives Slurm's estimate of the start for the whole job, and for what resources.min_nodes and min_time allow.
submit::Findings estimate_starts(const config::Config& config, const Env& env);

}  // namespace run::doctor
