#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace run::init {

// Evaluates integers joined by + - * / % and parentheses, as bash does. Returns nothing for any other text.
std::optional<int64_t> evaluate_arithmetic(std::string_view text);

}  // namespace run::init
