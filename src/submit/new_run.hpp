#pragma once

#include <memory>

#include "config/sweep.hpp"
#include "plan/job.hpp"
#include "store/run_info.hpp"
#include "submit/launch.hpp"

namespace run::submit {

// Throws a UsageError for anything in the config that is known to fail on `world_size` ranks.
void check_config(const config::Config& config, int64_t world_size);

// Throws a UsageError for what the config needs and this shell lacks, and for set-up lines that bash cannot
// parse.
// With `inputs_may_come`, files that it reads need not be there yet.
void check_surroundings(const config::Config& config, const Env& env, bool inputs_may_come = false);

// Throws a UsageError if there is no run-train.
fs::path find_trainer(const config::Config& config, const Env& env);

// What the run in that folder asks of Slurm.
plan::Job job_for(const config::Config& config, const store::RunFolder& folder, const store::RunInfo& info);

// The same for a job submitted from here. Its folder is run_N, unless one is given.
plan::Job future_job(const config::Config& config,
                     const std::optional<store::RunFolder>& folder = std::nullopt);

struct RunOptions {
  bool job = false;  // false for a run that starts at once, on this machine or under the user's own launcher
  bool has_dependencies = false;  // it comes after other runs
};

// Makes a whole run folder: frozen config and code, script, programs and run.json.
std::unique_ptr<store::NewRun> create_run(const config::Config& config, const RunOptions& run_options,
                                          const Invocation& invocation);

// Makes a sweep's folder, with such a run folder for each point.
std::unique_ptr<store::NewRun> create_sweep(const config::Sweep& sweep, const RunOptions& run_options,
                                            const Invocation& invocation);

// Throws if another process has.
Ready claim_first_launch(const store::RunFolder& folder, const config::Config& config,
                         const LaunchOptions& options, const Invocation& invocation);

// Gives the run the `run` and, if it has none and needs one, the run-train that are in use now.
void keep_programs(const store::RunFolder& folder, const config::Config& config,
                   const std::optional<store::RunFolder>& peer, const Env& env);

}  // namespace run::submit
