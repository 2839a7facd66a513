#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace run::init {

// The value of whole numbers joined by + - * / % and parentheses, as bash computes it. Any other text has
// none.
std::optional<int64_t> evaluate_arithmetic(std::string_view text);

}  // namespace run::init
