#pragma once

#include <filesystem>

#include "config/config.hpp"
#include "plan/options.hpp"

namespace run::plan {

struct JobPaths {
  std::filesystem::path run_dir;
  std::filesystem::path log;
  std::filesystem::path cwd;
  std::string run_id;
};

// What a run asks of Slurm.
struct Job {
  std::filesystem::path run_dir;
  Options sbatch;
  Options srun;
  std::string setup;  // bash
  std::string run_id;
  bool may_requeue = true;        // false if the user has forbidden it
  bool uses_earlier_run = false;  // its script may hold {after.checkpoint} or {after.run_dir}
};

// A job's Slurm comment is this prefix followed by the run's id, unless the user sets a comment.
constexpr std::string_view kIdComment = "run_id:";

// Whether slurm.sbatch_args has the option, given by its long name.
bool has_own_option(const config::Config& config, std::string_view name);

// The option's value in slurm.sbatch_args, or nothing if the option is not there.
std::optional<std::string> own_option(const config::Config& config, std::string_view name);

// The signal that --signal in slurm.sbatch_args requests, or 0 if there is none or its name is unknown.
int warning_signal(const config::Config& config);

// Throws a UsageError if the user's sbatch or srun options conflict with the config, or if a path cannot be
// written into a job script.
Job plan_job(const config::Config& config, const JobPaths& paths);

}  // namespace run::plan
