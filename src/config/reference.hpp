#pragma once

#include <string>

#include "config/keys.hpp"

namespace run::config {

// The table of keys as Markdown, as it stands in docs/config.md.
std::string key_reference();

// The same as a JSON Schema, of the draft that TOML editors know.
std::string key_schema();

// The key's help without Markdown's links.
std::string plain_help(const Key& key);

}  // namespace run::config
