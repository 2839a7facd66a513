#pragma once

#include <memory>

#include "config/sweep.hpp"
#include "plan/job.hpp"
#include "store/run_info.hpp"
#include "submit/fork.hpp"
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
  const Fork* fork = nullptr;     // where it starts from (--from)
};

// Throws a UsageError if the run's data or weights are missing.
void check_first_inputs(const config::Config& config, const RunOptions& run_options);

// Creates a complete run folder, with the frozen config and code, the job script, the programs and run.json.
std::unique_ptr<store::NewRun> create_run(const config::Config& config, const RunOptions& run_options,
                                          const Invocation& invocation);

// Fills in a folder that is already claimed. `peer` is a run that may have identical programs to share.
store::RunInfo fill_folder(const store::RunFolder& folder, const config::Config& config,
                           const std::optional<store::RunFolder>& peer, const RunOptions& run_options,
                           const Invocation& invocation);

// Does the same with the snapshot of `source`, in which no program has run, if the config can use that one.
// `info` is that of `source`.
void fill_with_snapshot_of(const store::RunFolder& source, store::RunInfo info,
                           const store::RunFolder& folder, const config::Config& config,
                           const RunOptions& run_options, const Env& env);

// A quicker `fill_with_snapshot_of` for a config with the same program as `source`, which several threads may
// call. It leaves out the Python client, which a point of a sweep gets when it starts.
void clone_folder(const store::RunFolder& source, store::RunInfo info, const store::RunFolder& folder,
                  const config::Config& config, const RunOptions& run_options);

// Throws if another process has already claimed it.
ReadyRun claim_first_launch(const store::RunFolder& folder, config::Config config,
                            const LaunchOptions& options, const Invocation& invocation);

// Copies the current `run` program into the folder. It also copies the Python client, or for a recipe
// run-train, unless the folder already has a run-train.
void keep_programs(const store::RunFolder& folder, const config::Config& config,
                   const std::optional<store::RunFolder>& peer, const Env& env);

}  // namespace run::submit
