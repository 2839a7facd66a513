#pragma once

#include <filesystem>

#include "base/text.hpp"

namespace run::advise {

struct Conversion {
  std::string config;  // TOML
  // Each of these is like "line 12: what it was (why)".
  Strings not_converted;  // for the user to see to
  Strings not_needed;     // what run does itself
};

// Turns an sbatch script into a config, for use from `cwd`. Throws a UsageError if no line starts a program.
Conversion convert_script(const std::string& script, const std::filesystem::path& file,
                          const std::filesystem::path& cwd);

}  // namespace run::advise
