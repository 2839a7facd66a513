#pragma once

#include <memory>

#include "cli/invocation.hpp"
#include "config/config.hpp"
#include "store/run_folder.hpp"

namespace run::cli {

// Throws a UsageError for anything in the config that is known to fail on `world_size` ranks.
void check_config(const config::Config& config, int64_t world_size);

// The sbatch script for the config in that folder.
std::string script_for(const config::Config& config, const store::RunFolder& folder, const fs::path& cwd);

// A stand-in for the folder that a run of this config will get.
store::RunFolder future_folder(const config::Config& config);

// Makes a whole run folder: frozen config, script, programs and run.json.
std::unique_ptr<store::NewRun> create_run(const config::Config& config, const Invocation& invocation);

}  // namespace run::cli
