#pragma once

#include <string_view>

namespace run {

constexpr char32_t kReplacementCharacter = 0xfffd;

// Takes the first character off UTF-8 text that is not empty. A byte that starts none is U+FFFD.
char32_t take_character(std::string_view& text);

// The columns that a character fills in a terminal: 0, 1 or 2.
size_t columns_of(char32_t character);

}  // namespace run
