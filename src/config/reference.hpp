#pragma once

#include <string>

#include "config/keys.hpp"

namespace run::config {

// The table of keys as Markdown, as it stands in docs/config.md.
std::string key_reference();

// The table of keys as a JSON Schema, in draft 4, which TOML editors support.
std::string key_schema();

// The key's help without Markdown's links.
std::string plain_help(const Key& key);

}  // namespace run::config
