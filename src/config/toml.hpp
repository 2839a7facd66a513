#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/config.hpp"

namespace run::config {

// The first line of a frozen config. A file that starts with it is complete, so the user's own config is not
// applied to it.
constexpr std::string_view kFrozenHeader =
    "# Every setting of this run, defaults included. `run submit` on this file repeats the run.\n";

// The values of a TOML document by dotted key, each with its line. `file` names it in messages.
Settings parse_toml(std::string_view text, const std::string& file, const std::filesystem::path& base);

// The values in a config file by dotted key, without any checks. It is empty if the file cannot be parsed.
Json read_unchecked(const std::filesystem::path& file);

// One TOML value, such as 4, "x" or [1, 2]; nothing if the text is not one.
std::optional<Json> parse_toml_value(std::string_view text);

// Formats a value as TOML.
std::string toml_value(const Json& value);

// The config as a TOML document that loads to the same settings, in the order of the table of keys.
std::string to_toml(const Config& config);

}  // namespace run::config
