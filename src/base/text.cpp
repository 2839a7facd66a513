#include "base/text.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>

namespace run {
namespace {

// Skips what follows an ESC. A sequence that is not terminated ends with its line.
void skip_escape_sequence(std::string_view& text) {
  const auto skip_while = [&](const auto& test) {
    while (!text.empty() && test(text.front())) text.remove_prefix(1);
  };
  if (text.starts_with(']')) return skip_while([](char c) { return c != '\a' && c != '\x1b' && c != '\n'; });
  const char last_inner = text.starts_with('[') ? '?' : '/';
  if (text.starts_with('[')) text.remove_prefix(1);
  skip_while([&](char c) { return c >= ' ' && c <= last_inner; });
  if (!text.empty() && text.front() > ' ' && text.front() <= '~') text.remove_prefix(1);
}

}  // namespace

Strings split(std::string_view text, char separator) {
  Strings pieces;
  while (true) {
    const size_t end = text.find(separator);
    pieces.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::string join(const Strings& pieces, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (i > 0) text += separator;
    text += pieces[i];
  }
  return text;
}

std::string abridge(const Strings& pieces, size_t shown, std::string_view separator) {
  if (pieces.size() <= shown) return join(pieces, separator);
  return join({pieces.begin(), pieces.begin() + static_cast<ptrdiff_t>(shown)}, separator) + " and " +
         std::to_string(pieces.size() - shown) + " more";
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

std::string upper(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return result;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool contains_any(std::string_view text, const Strings& parts) {
  return std::ranges::any_of(parts, [&](const std::string& part) { return contains(text, part); });
}

bool has(const Strings& list, std::string_view item) { return std::ranges::find(list, item) != list.end(); }

std::string last_lines(std::string_view text, size_t count) {
  const Strings lines = split(trim(text), '\n');
  return join({lines.end() - static_cast<ptrdiff_t>(std::min(count, lines.size())), lines.end()}, "\n");
}

std::string printable(std::string_view text) {
  std::string shown;
  shown.reserve(text.size());
  while (!text.empty()) {
    const std::string_view before = text;
    const char32_t c = take_character(text).value_or(kReplacementCharacter);
    const bool reorders = (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
    if (c == '\x1b') {
      skip_escape_sequence(text);
    } else if (c == kReplacementCharacter) {
      shown += "\ufffd";
    } else if ((c < ' ' && c != '\n' && c != '\t') || (c >= 0x7f && c < 0xa0) || reorders) {
      shown += ' ';
    } else {
      shown += before.substr(0, before.size() - text.size());
    }
  }
  return shown;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_char(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

bool is_variable_name(std::string_view text) {
  return !text.empty() && !is_digit(text.front()) && std::ranges::all_of(text, is_word_char);
}

bool has_control_chars(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char c) { return c < ' ' || c == 0x7f; });
}

std::optional<int64_t> parse_count(std::string_view text) {
  if (text.empty() || !std::ranges::all_of(text, is_digit)) return std::nullopt;
  int64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc()) return std::nullopt;
  return value;
}

Strings as_ranges(const std::vector<int64_t>& numbers) {
  Strings ranges;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    ranges.push_back(std::to_string(numbers[first]) +
                     (first == last ? "" : "-" + std::to_string(numbers[last])));
  }
  return ranges;
}

std::string count_of(int64_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

std::string shell_quote(std::string_view text) {
  const auto plain = [](char c) { return is_word_char(c) || contains("@%+=:,./-", {&c, 1}); };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  return "'" + replace_all(text, "'", R"('\'')") + "'";
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> old(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text(2 * bytes.size(), '0');
  for (size_t i = 0; i < bytes.size(); ++i) {
    text[2 * i] = kDigits[(bytes[i] >> 4) & 15];
    text[(2 * i) + 1] = kDigits[bytes[i] & 15];
  }
  return text;
}

}  // namespace run
