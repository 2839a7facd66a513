#pragma once

#include <functional>
#include <set>

#include "base/signals.hpp"
#include "config/config.hpp"
#include "store/events.hpp"
#include "store/find.hpp"
#include "submit/invocation.hpp"

// Starts run folders that are ready. Both submit and resume use this.
namespace run::submit {

struct LaunchOptions {
  bool local = false;
  bool here = false;
  bool wait = false;
  bool follow = false;
  bool json = false;
  Strings after;
  bool is_quiet = false;  // it prints no folders, since those of another launch are on stdout

  bool in_foreground() const { return local || here; }
  bool waits() const { return wait || follow; }
};

// The runs that must complete first (--after); empty if they all have completed.
struct Dependencies {
  Strings dirs;
  Strings jobs;
};

// A complete run folder whose launch number has been claimed.
struct ReadyRun {
  store::RunFolder folder;
  config::Config config;
  store::LaunchLog log;
};

struct LaunchRequest {
  std::vector<ReadyRun> runs;
  std::optional<store::Sweep> sweep;  // set if the runs are points of a sweep
  LaunchOptions options;
  Dependencies dependencies;
  // Called once, as soon as the runs may have started, so that their folders must be kept. Its argument holds
  // the indices of the runs that Slurm refused.
  std::function<void(const std::set<size_t>&)> committed;

  store::Target target() const;
};

// Makes the launch final, and prints the run folders. `jobs` has an entry for each run.
void commit_launch(const LaunchRequest& request, const std::vector<std::optional<std::string>>& jobs,
                   const std::set<size_t>& refused, const Env& env);

// Looks up the runs of --after, and throws if one of them will not complete. For a launch in the foreground
// it waits for them, and returns nothing after Ctrl-C.
std::optional<Dependencies> find_dependencies(const LaunchOptions& options, const Env& env);

// Submits the runs, or runs them here, and returns the exit status. If Slurm refuses them all, it throws
// without calling `request.committed`.
int launch(LaunchRequest& request, const Env& env, const Signals& signals);

}  // namespace run::submit
