#pragma once

#include "init/directives.hpp"
#include "init/launch_line.hpp"

namespace run::init {

// Takes the traps, and the lines that requeue or submit a job, out of the statements. Returns whether the
// script requeues or submits itself. `file_name` is the script's own.
bool take_requeue_lines(std::vector<plan::Statement>& statements, const std::string& file_name,
                        UnconvertedLines& unconverted);

// Writes [recovery], and returns what the user has to decide, if anything.
std::string convert_recovery(const Directives& directives, const LaunchLine& launch, bool requeues_itself,
                             Draft& draft, UnconvertedLines& unconverted);

}  // namespace run::init
