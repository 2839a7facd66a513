#pragma once

#include "init/launch_line.hpp"
#include "init/script_draft.hpp"

namespace run::init {

struct ConvertedCommand {
  std::string text;
  // The job script expanded its command once, but under run each rank expands it. Values that would then
  // differ between ranks, such as $(date) or $RANDOM, are computed once by these assignments in setup.job.
  plan::Statements shared_values;
};

// Writes run.command, and reports what happened to the launcher and to the rest of the line. `set_by_script`
// lists the variables that earlier lines may have set.
ConvertedCommand convert_command(const LaunchLine& launch, size_t line, const Strings& set_by_script,
                                 ScriptDraft& draft);

// Whether the text seems to search for a checkpoint, which each restart has to do again.
bool looks_for_checkpoint(const std::string& text);

}  // namespace run::init
