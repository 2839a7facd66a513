#pragma once

#include "config/sweep.hpp"
#include "submit/invocation.hpp"

// The words after `--` in `run submit job.toml -- lr=3`, which go to the user's program.
namespace run::submit {

// How many words of the command line are for `run` itself.
size_t count_own_words(const Strings& argv);

// Loads the config, with the program's arguments appended to run.command.
config::Sweep load_with_arguments(const std::string& file, const Strings& overrides,
                                  const Invocation& invocation, const config::Draws& earlier = {});

}  // namespace run::submit
