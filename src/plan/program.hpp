#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/config.hpp"

// Inspects the text of a user's command and scripts, without running them.
namespace run::plan {

// run.command as one text; empty for a built-in recipe.
std::string command_text(const config::Config& config);

// The files that a command or a shell script may start: train.py, go.sh, and pkg/train.py for -m pkg.train.
Strings scripts_named_in(std::string_view text);

// Whether Python source imports the package, or something from it.
bool imports(std::string_view source, const std::string& package);

// The value of run.framework that fits a program, if it seems to train with one of those frameworks.
std::optional<std::string> framework_in(std::string_view source);

// Whether the program is expected to tell `run`, after it has started, that it is resumable.
bool is_expected_to_resume(const config::Config& config, std::string_view source);

}  // namespace run::plan
