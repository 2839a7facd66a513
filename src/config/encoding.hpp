#pragma once

#include <string>
#include <string_view>

namespace run::config {

// Converts a text file (UTF-8 or UTF-16, with or without a byte-order mark, with any line ends) to UTF-8 with
// \n. `file` is its name, for error messages.
std::string to_plain_utf8(std::string_view bytes, const std::string& file);

}  // namespace run::config
