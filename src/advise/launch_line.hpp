#pragma once

#include <map>
#include <optional>

#include "advise/shell.hpp"
#include "plan/options.hpp"

namespace run::advise {

// The line of a job script that starts the training, taken apart.
struct LaunchLine {
  bool has_srun = false;
  plan::Options srun;
  std::string launcher;  // torchrun or its like, which run takes the place of; may be empty
  plan::Options launcher_options;
  std::optional<std::string> processes;  // that it starts on each node, as written
  Words command;                         // of one rank
  Words rest;                            // from the first pipe or redirection on

  // How much it looks like the training; 0 for not at all.
  int likelihood() const;
};

// The values that the script has given to variables, without their quotes.
using Variables = std::map<std::string, std::string>;

// For one command, without && or ;. Sees through `bash -c`, and through variables that hold parts of it.
LaunchLine read_launch_line(Words words, const Variables& variables);

// The name in $NAME or ${NAME}, if the word is just that.
std::optional<std::string> variable_in(std::string_view word);

// NAME in a word like NAME=value.
std::optional<std::string> assigned_in(const Word& word);

}  // namespace run::advise
