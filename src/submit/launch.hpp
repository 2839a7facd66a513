#pragma once

#include <functional>
#include <set>

#include "base/signals.hpp"
#include "config/config.hpp"
#include "store/events.hpp"
#include "store/sweep.hpp"
#include "submit/invocation.hpp"

// What submit and resume share: getting ready folders to run.
namespace run::submit {

struct LaunchOptions {
  bool local = false;
  bool here = false;
  bool wait = false;
  bool follow = false;
  bool json = false;
  Strings after;

  bool in_foreground() const { return local || here; }
};

// The runs that must complete first; empty if they have.
struct Earlier {
  Strings dirs;
  Strings jobs;
};

// A whole run folder, with its launch claimed.
struct Ready {
  store::RunFolder folder;
  config::Config config;
  store::LaunchLog log;
};

struct LaunchRequest {
  std::vector<Ready> runs;
  std::optional<store::Sweep> sweep;  // that they are points of
  LaunchOptions options;
  Earlier earlier;
  // Called once, when something may be running in the folders, with the indices of those that Slurm refused.
  std::function<void(const std::set<size_t>&)> committed;
};

// The ranks that this launch will have.
int64_t world_size(const config::Config& config, const LaunchOptions& options);

// Throws a UsageError for what is wrong in the configs, and warns of each likely mistake once.
void check_configs(const std::vector<config::Config>& configs, const LaunchOptions& options);

// Throws a UsageError for what this machine lacks: the inputs, sbatch, an allocation, or the workers' key.
void check_can_launch(const config::Config& config, const LaunchOptions& options, const Env& env);

// Looks up --after. For a launch in the foreground it waits, and returns nothing after Ctrl-C. Throws if one
// of the runs will not complete.
std::optional<Earlier> find_earlier(const LaunchOptions& options, const Env& env);

// Submits the runs, or runs them here, and returns the status to exit with. If Slurm refuses them all, it
// throws without having committed.
int launch(LaunchRequest& request, const Env& env, const Signals& signals);

}  // namespace run::submit
