#include "config/encoding.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace run::config {
namespace {

// Not iconv: glibc loads its UTF-16 converter from files that a container may lack.
std::string from_utf16(std::string_view bytes, bool big_endian, const std::string& file) {
  const auto broken = [&] {
    return UsageError(file + ":1: the file looks like UTF-16, but is not valid", "save it as UTF-8");
  };
  const auto take_unit = [&] {
    if (bytes.size() < 2) throw broken();
    const auto byte = [&](bool second) {
      return char32_t{static_cast<unsigned char>(bytes[second ? 1 : 0])};
    };
    const char32_t unit = (byte(!big_endian) << 8) | byte(big_endian);
    bytes.remove_prefix(2);
    return unit;
  };
  std::string text;
  while (!bytes.empty()) {
    char32_t code = take_unit();
    if (code >> 10 == 0xd800 >> 10) {
      const char32_t low = take_unit();
      if (low >> 10 != 0xdc00 >> 10) throw broken();
      code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
    }
    if (code == 0) throw broken();
    const int extra = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
    text += static_cast<char>(extra == 0 ? code : (0xff80U >> extra) | (code >> (6 * extra)));
    for (int shift = 6 * (extra - 1); shift >= 0; shift -= 6)
      text += static_cast<char>(0x80 | ((code >> shift) & 0x3f));
  }
  return text;
}

}  // namespace

std::string to_plain_utf8(std::string_view bytes, const std::string& file) {
  // Without a mark, the zero half of the first character, which in TOML is ASCII, gives UTF-16 away.
  const bool big = bytes.starts_with("\xfe\xff") || (bytes.size() >= 2 && bytes[0] == '\0');
  const bool little = bytes.starts_with("\xff\xfe") || (bytes.size() >= 2 && bytes[1] == '\0');
  std::string text = big || little ? from_utf16(bytes, big, file) : std::string(bytes);
  if (text.starts_with("\ufeff")) text.erase(0, 3);
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

}  // namespace run::config
