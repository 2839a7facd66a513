#pragma once

#include "config/sweep.hpp"
#include "submit/launch.hpp"

// Checks a config, and what it needs on this machine, before anything is created or started.
namespace run::submit {

// Throws a UsageError for anything in the config that is known to fail on `world_size` ranks.
void check_config(const config::Config& config, int64_t world_size);

// Throws a UsageError if a required environment variable or input file is missing, or if a set-up line has a
// bash syntax error. With `skip_inputs`, the input files do not have to exist yet.
void check_surroundings(const config::Config& config, const Env& env, bool skip_inputs = false);

// The number of ranks that this launch will have.
int64_t world_size(const config::Config& config, const LaunchOptions& options);

// Throws a UsageError for an error in the configs, and warns once about each likely mistake.
void check_configs(const std::vector<config::Config>& configs, const LaunchOptions& options);

// Throws a UsageError if something is missing here: the inputs, sbatch, an allocation, or a valid key for the
// workers.
void check_can_launch(const config::Config& config, const LaunchOptions& options, const Env& env);

// Returns the warnings that depend on the program's files, without duplicates.
Strings check_program(const config::Sweep& sweep, const Env& env);

}  // namespace run::submit
