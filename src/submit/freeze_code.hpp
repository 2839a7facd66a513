#pragma once

#include "base/env.hpp"
#include "config/config.hpp"
#include "store/run_info.hpp"

// Freezing the user's code into a run.
namespace run::submit {

// The words of the command, as far as they can be told without a shell.
Strings command_words(const config::Config& config);

// The tree that a run from `cwd` gets a snapshot of, if any. `job` is false for a run on this machine.
std::optional<fs::path> snapshot_source(const config::Config& config, const fs::path& cwd, bool job);

// Makes code/ if `info` has a source, and bin/own/ if the command is a binary of the user's. Records them
// and the commit in `info`. `peer` is a run that may have an equal binary.
void freeze_code(const store::RunFolder& folder, const config::Config& config, store::RunInfo& info,
                 const std::optional<store::RunFolder>& peer, const Env& env);

// Only the part about bin/own/.
void freeze_program(const store::RunFolder& folder, const config::Config& config, store::RunInfo& info,
                    const std::optional<store::RunFolder>& peer);

// Says where relative output will land, and what is not frozen.
void explain_snapshot(const store::RunFolder& folder, const config::Config& config,
                      const store::RunInfo& info);

// Warns of the program's code that a job will take as it is then, and not as it is now.
void warn_of_unfrozen_code(const store::RunFolder& folder, const config::Config& config,
                           const store::RunInfo& info);

// False if the file is not a compiled program.
bool binary_mentions(const fs::path& path, std::string_view text);

}  // namespace run::submit
