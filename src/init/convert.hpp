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
  Strings not_converted;  // for the user to see to
  Strings not_needed;     // what run does itself
  std::string question;   // that the script does not answer; may be empty
};

// Turns an sbatch script into a config, for use from `cwd`. It translates only what is certain. All else is
// left to bash as it is written, or is listed as not converted. Throws a UsageError if no line starts a
// program.
Conversion convert_script(const std::string& script, const std::filesystem::path& file,
                          const std::filesystem::path& cwd);

}  // namespace run::init
