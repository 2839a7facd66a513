#pragma once

#include <memory>

#include "config/sweep.hpp"
#include "plan/job.hpp"
#include "store/run_info.hpp"
#include "submit/launch.hpp"

namespace run::submit {

// Throws a UsageError if there is no run-train.
fs::path find_trainer(const config::Config& config, const Env& env);

// ROOT/NAME, the folder that holds the config's runs and sweeps.
fs::path runs_dir(const config::Config& config);

// The Slurm job for the run in that folder.
plan::Job job_for(const config::Config& config, const store::RunFolder& folder, const store::RunInfo& info);

// Like `job_for`, for a run that does not exist yet. Its folder is called run_N, unless one is given.
plan::Job future_job(const config::Config& config,
                     const std::optional<store::RunFolder>& folder = std::nullopt);

struct RunOptions {
  bool job = false;  // false for a run that starts at once, on this machine or under the user's own launcher
  bool has_dependencies = false;  // the run waits for other runs (--after)
};

// Creates a complete run folder, with the frozen config and code, the job script, the programs and run.json.
std::unique_ptr<store::NewRun> create_run(const config::Config& config, const RunOptions& run_options,
                                          const Invocation& invocation);

// Makes a sweep's folder, with such a run folder for each point.
std::unique_ptr<store::NewRun> create_sweep(const config::Sweep& sweep, const RunOptions& run_options,
                                            const Invocation& invocation);

// Throws if another process has already claimed it.
ReadyRun claim_first_launch(const store::RunFolder& folder, const config::Config& config,
                            const LaunchOptions& options, const Invocation& invocation);

// Copies the current `run` program into the folder. It also copies the Python client, or for a recipe
// run-train, unless the folder already has a run-train.
void keep_programs(const store::RunFolder& folder, const config::Config& config,
                   const std::optional<store::RunFolder>& peer, const Env& env);

}  // namespace run::submit
