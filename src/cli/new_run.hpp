#pragma once

#include <memory>

#include "cli/invocation.hpp"
#include "config/config.hpp"
#include "store/run_info.hpp"

namespace run::cli {

// Throws a UsageError for anything in the config that is known to fail on `world_size` ranks.
void check_config(const config::Config& config, int64_t world_size);

// Throws a UsageError for what the config needs and this shell lacks, and for set-up lines that bash cannot
// parse.
void check_surroundings(const config::Config& config, const Env& env);

// The sbatch script for the config in that folder.
std::string script_for(const config::Config& config, const store::RunFolder& folder,
                       const fs::path& work_dir);

// The script that a job submitted from here would get, with run_N for its folder.
std::string future_script(const config::Config& config);

// Makes a whole run folder: frozen config and code, script, programs and run.json. `job` is false for a run
// that starts at once, on this machine or under the user's own launcher.
std::unique_ptr<store::NewRun> create_run(const config::Config& config, bool job,
                                          const Invocation& invocation);

// Gives the run the `run` and, if it has none and needs one, the run-train that are in use now.
void keep_programs(const store::RunFolder& folder, const config::Config& config,
                   const std::optional<store::RunFolder>& peer, const Env& env);

}  // namespace run::cli
