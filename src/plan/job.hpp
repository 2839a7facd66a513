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
};

// A job carries its run's id as its comment, after this prefix, unless the user gives a comment of their own.
constexpr std::string_view kIdComment = "run_id:";

// Whether slurm.sbatch_args has the option, given by its long name.
bool has_own_option(const config::Config& config, std::string_view name);

// Its value there.
std::optional<std::string> own_option(const config::Config& config, std::string_view name);

// The signal that --signal in slurm.sbatch_args asks for; 0 if there is none that we know.
int warning_signal(const config::Config& config);

// Throws a UsageError if the user's own options are at odds with the config, or a path cannot be written
// down.
Job plan_job(const config::Config& config, const JobPaths& paths);

}  // namespace run::plan
