#pragma once

#include <filesystem>

#include "base/text.hpp"
#include "init/resources.hpp"

namespace run::init {

struct Conversion {
  std::string config;  // TOML
  JobSize before;
  JobSize after;
  // Each of these is like "line 12: what it was (why)".
  Strings not_converted;  // the user has to check these lines
  Strings not_needed;     // run does the work of these lines itself
  std::string question;   // a decision left to the user; may be empty
};

// Converts an sbatch script to a config that will be submitted from `cwd`. Only lines whose meaning is
// certain are translated. The others are kept as bash, or are listed as not converted. Throws a UsageError if
// no line starts a program.
Conversion convert_script(const std::string& script, const std::filesystem::path& file,
                          const std::filesystem::path& cwd);

}  // namespace run::init
