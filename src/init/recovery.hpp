#pragma once

#include "init/directives.hpp"
#include "init/launch_line.hpp"

namespace run::init {

// Removes the traps, and the lines that requeue or submit a job, from the statements. Returns whether the
// script requeues or resubmits itself. `file_name` is the name of the script.
bool take_requeue_lines(plan::Statements& statements, const std::string& file_name, ScriptDraft& draft);

// Writes [recovery]. Returns a question for the user, or "" if there is nothing to decide.
std::string convert_recovery(const Directives& directives, const LaunchLine& launch, bool requeues_itself,
                             ScriptDraft& draft);

}  // namespace run::init
