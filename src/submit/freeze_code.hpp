#pragma once

#include "base/env.hpp"
#include "config/config.hpp"
#include "store/run_info.hpp"

// Copies the user's code into a run folder, so that later edits do not affect the run.
namespace run::submit {

// The words of run.command, as far as they can be determined without running a shell.
Strings command_words(const config::Config& config);

// The folder to take a snapshot of for a run from `cwd`, if any. `job` is false for a run on this machine.
std::optional<fs::path> snapshot_source(const config::Config& config, const fs::path& cwd, bool job);

// Creates code/ if `info.snapshot_of` is set, and bin/own/ if the command is a binary of the user's project.
// Records both, and the git commit, in `info`. `peer` is a run that may have an identical binary to share.
void freeze_code(const store::RunFolder& folder, const config::Config& config, store::RunInfo& info,
                 const std::optional<store::RunFolder>& peer, const Env& env);

// Like `freeze_code`, but creates only bin/own/.
void freeze_program(const store::RunFolder& folder, const config::Config& config, store::RunInfo& info,
                    const std::optional<store::RunFolder>& peer);

// Tells the user where output with a relative path goes, and which files are linked instead of copied.
void explain_snapshot(const store::RunFolder& folder, const config::Config& config,
                      const store::RunInfo& info);

// Warns about code that is not in a snapshot, so that later edits would affect the job.
void warn_about_unfrozen_code(const store::RunFolder& folder, const config::Config& config,
                              const store::RunInfo& info);

// Whether the file is a compiled program that contains the text.
bool binary_mentions(const fs::path& path, std::string_view text);

}  // namespace run::submit
