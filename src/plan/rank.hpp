#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/env.hpp"
#include "config/config.hpp"
#include "layout/layout.hpp"
#include "plan/placeholders.hpp"

namespace run::plan {

// What the ranks of one node have in common in one attempt.
struct Site {
  std::filesystem::path run_dir;
  std::filesystem::path config_file;
  std::filesystem::path local_dir;
  int attempt = 0;
  int cpus = 1;  // that the worker may run on

  std::filesystem::path trainer;  // the run's own run-train
  std::map<std::string, std::filesystem::path>
      kept;  // the run's copies of programs, by the name that the command uses

  std::filesystem::path code;    // the snapshot, or empty
  std::filesystem::path source;  // what it is a snapshot of
  Strings python_path;           // its folders that hold Python packages

  std::string gloo_interface;  // empty if Gloo's own choice will do

  std::string socket;                // where the ranks reach their worker
  std::filesystem::path client_dir;  // holds run_client.py and run_frameworks/
  std::filesystem::path checkpoint;  // the file of recovery.checkpoint_glob to resume from, or empty
  std::string run_id;
  std::filesystem::path python_run_dir;  // stands for run_dir in PYTHONPATH, unless it is empty
};

struct Rank {
  Strings argv;
  Env env;
};

// How many ranks a worker at this place starts.
int ranks_per_task(const config::Config& config, const layout::Layout& task);

// The name by which other nodes reach the given host of the step.
std::string address_of(const config::Config& config, const layout::Layout& task, int node, const Env& env);

// What a rank's command and set-up may use.
Placeholders placeholders_for(const config::Config& config, const layout::Layout& place, const Site& site);

// The program and environment of the rank at `place`.
Rank plan_rank(const config::Config& config, const layout::Layout& place, const Site& site, Env inherited);

// The command of rank 0 in a run that does not exist yet, for people to read.
Strings future_command(const config::Config& config, const std::filesystem::path& run_dir);

// The program for setup.node, in the environment of the node's first rank.
Rank plan_node_setup(const config::Config& config, const layout::Layout& place, const Site& site,
                     Env inherited);

// recovery.checkpoint_glob, relative to the run folder.
std::optional<std::string> checkpoint_glob(const config::Config& config, const std::string& run_id);

// The arguments of notify.command; none if it is unset.
Strings notify_command(const config::Config& config, const std::filesystem::path& run_dir,
                       const std::string& run_id);

// Throws the UsageError that these would, so that it comes before anything is created.
void check_ranks(const config::Config& config);

// Removes what an outer torchrun or run told its rank, for a run that is started from inside of one.
// For a new job, what an outer job's script set goes too.
Env without_outer_rank(Env env, bool new_job);

}  // namespace run::plan
