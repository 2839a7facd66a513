#include "base/unicode.hpp"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>

namespace run {

bool is_utf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

std::optional<char32_t> take_character(std::string_view& text) {
  const char* next = text.data();
  const char* limit = next + std::min<size_t>(text.size(), 4);
  const bool is_valid = static_cast<unsigned char>(*next) < 0x80 || utf8::find_invalid(next, limit) != next;
  const char32_t character = is_valid ? utf8::unchecked::next(next) : 0;
  text.remove_prefix(is_valid ? static_cast<size_t>(next - text.data()) : 1);
  return is_valid ? std::optional(character) : std::nullopt;
}

std::string to_utf8(char32_t character) {
  std::string text;
  utf8::append(character, std::back_inserter(text));
  return text;
}

std::optional<std::string> utf16_to_utf8(std::u16string_view units) try {
  std::string text;
  utf8::utf16to8(units.begin(), units.end(), std::back_inserter(text));
  return text;
} catch (const utf8::exception&) {
  return std::nullopt;
}

// wcwidth needs a locale that a cluster may not have installed. fmt pads by width, so it knows the wide
// characters, but not the combining marks and joiners, which have no width.
size_t columns_of(char32_t character) {
  const auto within = [&](char32_t low, char32_t high) { return character >= low && character <= high; };
  if (character < 0x300) return 1;
  if (within(0x300, 0x36f) || within(0x200b, 0x200f) || within(0x20d0, 0x20ff) || within(0xfe00, 0xfe0f))
    return 0;
  return fmt::format("{:2}", to_utf8(character)).ends_with(' ') ? 1 : 2;
}

}  // namespace run
