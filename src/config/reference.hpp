#pragma once

#include <string>

namespace run::config {

// The table of keys as Markdown, as it stands in docs/config.md.
std::string key_reference();

}  // namespace run::config
