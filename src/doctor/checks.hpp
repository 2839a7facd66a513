#pragma once

#include "submit/fit.hpp"
#include "submit/invocation.hpp"

// Doctor's checks, as far as they look at this machine and its cluster.
namespace run::doctor {

submit::Finding check_root(const config::Config& config);
submit::Finding check_command(const config::Config& config, const Env& env);
submit::Finding check_resumes(const config::Config& config);
submit::Finding check_libslurm(const Env& env);

// What sbatch --test-only says.
submit::Finding check_with_sbatch(const config::Config& config, const Env& env);

// Submits a short job with the config's resources and set-up, in which the ranks meet and do an all-reduce.
// Nothing after Ctrl-C, which cancels it.
std::optional<submit::Finding> check_live(const config::Config& config, const submit::Invocation& invocation);

// A problem if a limit of the user's QOS or account has no room for a job array of so many points.
std::optional<submit::Finding> check_queue_limit(const config::Config& config, int64_t points,
                                                 const Env& env);

}  // namespace run::doctor
