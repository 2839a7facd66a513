#pragma once

#include "advise/fit.hpp"
#include "cli/invocation.hpp"

// Doctor's checks, as far as they look at this machine and its cluster.
namespace run::cli {

advise::Finding check_root(const config::Config& config);
advise::Finding check_command(const config::Config& config, const Env& env);
advise::Finding check_resumes(const config::Config& config);
advise::Finding check_libslurm(const Env& env);

// What sbatch --test-only says.
advise::Finding check_with_sbatch(const config::Config& config, const Env& env);

// Submits a short job with the config's resources and set-up, in which the ranks meet and do an all-reduce.
// Nothing after Ctrl-C, which cancels it.
std::optional<advise::Finding> check_live(const config::Config& config, const Invocation& invocation);

// A problem if a limit of the user's QOS or account has no room for a job array of so many points.
std::optional<advise::Finding> check_queue_limit(const config::Config& config, int64_t points,
                                                 const Env& env);

}  // namespace run::cli
