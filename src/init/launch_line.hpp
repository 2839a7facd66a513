#pragma once

#include "init/launcher.hpp"

namespace run::init {

// The line of a job script that starts the training, taken apart.
struct LaunchLine {
  std::optional<OptionList> srun;
  std::optional<Launcher> launcher;
  plan::Words command;  // of one rank
  plan::Words rest;     // redirections, and all from the first pipe or || on
  std::string program;  // the command's first word after any assignments, filled in as far as it is known
  bool was_in_shell = false;  // the command came out of `bash -c`, so each task expanded it by itself
  bool is_in_shell = false;   // the program is still inside `bash -c`
  bool runs_python = false;

  // How much it looks like the training; 0 for not at all.
  int likelihood() const;
};

// For one command, without && or ;. Sees through `bash -c`, and through variables that hold parts of it.
LaunchLine read_launch_line(plan::Words words, const Variables& variables);

}  // namespace run::init
