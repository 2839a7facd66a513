#pragma once

#include <string>
#include <string_view>

namespace run::config {

// A file as editors save it (UTF-8 or UTF-16, with or without a byte-order mark, with any line ends) as
// UTF-8 with \n. `file` names it in a UsageError.
std::string to_plain_utf8(std::string_view bytes, const std::string& file);

}  // namespace run::config
