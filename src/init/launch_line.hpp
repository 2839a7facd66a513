#pragma once

#include "init/launcher.hpp"

namespace run::init {

// The parts of the line that starts the training in a job script.
struct LaunchLine {
  std::optional<OptionList> srun;
  std::optional<Launcher> launcher;
  plan::Words command;        // the command of one rank
  plan::Words rest;           // redirections, and everything from the first | or || on
  std::string program;        // the first word after any assignments, with known variables expanded
  bool was_in_shell = false;  // the command came out of `bash -c`, so each task expanded it by itself
  bool is_in_shell = false;   // the program is still inside `bash -c`
  bool runs_python = false;

  bool keeps_launcher() const { return launcher && launcher->is_kept(); }

  // A score for how likely this line is to start the training. 0 means that it does not.
  int likelihood() const;
};

// Parses one command, which has no && or ;. It also looks inside `bash -c`, and inside variables that hold
// parts of the command. `depth` counts the shells that the command is nested in.
LaunchLine read_launch_line(plan::Words words, const Variables& variables, int depth = 0);

}  // namespace run::init
