#include "config/encoding.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace run::config {
namespace {

// iconv is not used, because glibc loads its UTF-16 converter from files that a container may lack.
std::string from_utf16(std::string_view bytes, bool big_endian, const std::string& file) {
  std::u16string units;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const int first = static_cast<unsigned char>(bytes[i]);
    const int second = static_cast<unsigned char>(bytes[i + 1]);
    units += static_cast<char16_t>(big_endian ? (first << 8) | second : (second << 8) | first);
  }
  const auto text = utf16_to_utf8(units);
  if (text && bytes.size() % 2 == 0 && units.find(u'\0') == std::u16string::npos) return *text;
  throw UsageError(file + ":1: the file looks like UTF-16, but is not valid", "save it as UTF-8");
}

}  // namespace

std::string to_plain_utf8(std::string_view bytes, const std::string& file) {
  // A TOML file starts with an ASCII character. So without a byte-order mark, a zero in the first two bytes
  // means UTF-16.
  const bool big = bytes.starts_with("\xfe\xff") || (bytes.size() >= 2 && bytes[0] == '\0');
  const bool little = bytes.starts_with("\xff\xfe") || (bytes.size() >= 2 && bytes[1] == '\0');
  std::string text = big || little ? from_utf16(bytes, big, file) : std::string(bytes);
  if (text.starts_with("\ufeff")) text.erase(0, 3);
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

}  // namespace run::config
