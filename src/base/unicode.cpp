#include "base/unicode.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace run {

char32_t take_character(std::string_view& text) {
  constexpr std::array<char32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
  const auto first = static_cast<unsigned char>(text.front());
  const auto length = static_cast<size_t>(std::countl_one(first));
  bool valid = length >= 2 && length <= 4 && length <= text.size();
  char32_t code = first & (0x7fU >> length);
  for (size_t i = 1; valid && i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    valid = (next & 0xc0) == 0x80;
    code = (code << 6) | (next & 0x3fU);
  }
  valid = valid && code >= kLeast.at(length) && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  text.remove_prefix(valid ? length : 1);
  return valid || length == 0 ? code : kReplacementCharacter;
}

// Not wcwidth, which needs a locale that a cluster may not have installed.
size_t columns_of(char32_t character) {
  using Range = std::pair<char32_t, char32_t>;
  constexpr auto kNone =
      std::to_array<Range>({{0x300, 0x36f}, {0x200b, 0x200f}, {0x20d0, 0x20ff}, {0xfe00, 0xfe0f}});
  constexpr auto kTwo = std::to_array<Range>({{0x1100, 0x115f},
                                              {0x2e80, 0xa4cf},
                                              {0xac00, 0xd7a3},
                                              {0xf900, 0xfaff},
                                              {0xff00, 0xff60},
                                              {0x1f300, 0x1faff},
                                              {0x20000, 0x3fffd}});
  const auto holds = [&](const Range& range) {
    return character >= range.first && character <= range.second;
  };
  if (character < kNone.front().first) return 1;
  if (std::ranges::any_of(kNone, holds)) return 0;
  return std::ranges::any_of(kTwo, holds) ? 2 : 1;
}

}  // namespace run
