#pragma once

#include "init/draft.hpp"
#include "init/launch_line.hpp"
#include "init/unconverted_lines.hpp"

namespace run::init {

struct ConvertedCommand {
  std::string text;
  // The job script expanded its command once, and now each rank does. These assignments for setup.job hold
  // the values that would differ, such as $(date) or $RANDOM.
  std::vector<plan::Statement> shared_values;
};

// Writes run.command, and lists what became of the launcher and of the rest of the line. `set_by_script` are
// the variables that earlier lines may have set.
ConvertedCommand convert_command(const LaunchLine& launch, size_t line, const Strings& set_by_script,
                                 Draft& draft, UnconvertedLines& unconverted);

// Whether the text seems to search for a checkpoint, which each restart has to do again.
bool looks_for_checkpoint(const std::string& text);

}  // namespace run::init
