#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace run {

constexpr char32_t kReplacementCharacter = 0xfffd;

bool is_utf8(std::string_view text);

// Removes the first character from UTF-8 text that is not empty. If the text starts with an invalid byte, it
// removes that byte and returns nothing.
std::optional<char32_t> take_character(std::string_view& text);

std::string to_utf8(char32_t character);

// Returns nothing if the text is not valid UTF-16.
std::optional<std::string> utf16_to_utf8(std::u16string_view units);

// The number of columns that a character fills in a terminal: 0, 1 or 2.
size_t columns_of(char32_t character);

}  // namespace run
