#pragma once

#include "init/launch_line.hpp"
#include "init/script_draft.hpp"

namespace run::init {

// A script, divided at the command that looks most like the training.
struct DividedScript {
  plan::Statements before;
  plan::Statement training;
  plan::Statements after;
  LaunchLine launch;
  Variables variables;  // their state at the training command
};

// Returns nothing if no line starts a program. `variables` holds the variables that the script starts with.
std::optional<DividedScript> divide_at_training(const plan::Statements& statements, Variables variables,
                                                LineNotes& not_converted);

}  // namespace run::init
