#pragma once

#include "advise/launch_line.hpp"
#include "advise/unconverted_lines.hpp"

namespace run::advise {

// A script, divided at the command that looks most like the training.
struct DividedScript {
  std::vector<Statement> before;
  Statement training;
  std::vector<Statement> after;
  LaunchLine launch;
  Variables variables;  // as they stand at the training
};

// Nothing if no line starts a program. `variables` are those that the script starts with.
std::optional<DividedScript> divide_at_training(const std::vector<Statement>& statements, Variables variables,
                                                LineNotes& not_converted);

}  // namespace run::advise
