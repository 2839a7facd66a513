#pragma once

#include <functional>

#include "base/signals.hpp"
#include "cli/invocation.hpp"
#include "config/config.hpp"
#include "store/events.hpp"

// What submit and resume share: getting a ready folder to run.
namespace run::cli {

struct LaunchOptions {
  bool local = false;
  bool here = false;
  bool wait = false;
  bool json = false;

  bool in_foreground() const { return local || here; }
};

// The ranks that this launch will have.
int64_t world_size(const config::Config& config, const LaunchOptions& options);

// Throws a UsageError for what this machine lacks: the inputs, sbatch, an allocation, or the workers' key.
void check_can_launch(const config::Config& config, const LaunchOptions& options, const Env& env);

// Submits the folder's script, or runs it here, and returns the status to exit with. Calls `committed` once
// something may be running in the folder; if Slurm refuses, it throws without having called it.
int launch(const store::RunFolder& folder, const config::Config& config, store::LaunchLog& log,
           const LaunchOptions& options, const Env& env, const Signals& signals,
           const std::function<void()>& committed);

}  // namespace run::cli
