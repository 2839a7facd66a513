#pragma once

#include <charconv>
#include <cstdint>
#include <string_view>
#include <variant>

// Nearly every line of events and metrics is an object of plain values, which this reads several times as
// fast as the JSON library. That is still asked about any other line.
namespace run::store {

using FlatValue = std::variant<std::nullptr_t, bool, int64_t, double, std::string_view>;

// Text in quotes that is ASCII, with no escapes.
inline bool take_flat_text(std::string_view& rest, std::string_view& text) {
  if (!rest.starts_with('"')) return false;
  size_t end = 1;
  while (end < rest.size() && rest[end] >= ' ' && rest[end] <= '~' && rest[end] != '"' && rest[end] != '\\')
    ++end;
  if (end == rest.size() || rest[end] != '"') return false;
  text = rest.substr(1, end - 1);
  rest.remove_prefix(end + 1);
  return true;
}

inline bool take_flat_value(std::string_view& rest, FlatValue& value) {
  if (rest.starts_with('"')) return take_flat_text(rest, value.emplace<std::string_view>());
  size_t end = 0;
  bool whole = true;
  for (; end < rest.size() && rest[end] != ',' && rest[end] != '}'; ++end)
    whole &= rest[end] != '.' && rest[end] < 'A';
  const std::string_view word = rest.substr(0, end);
  rest.remove_prefix(end);
  if (word.empty() || word.back() < '0' || word.back() > '9') {
    value = word == "null" ? FlatValue() : FlatValue(word == "true");
    return word == "null" || word == "true" || word == "false";
  }
  const char* last = word.data() + word.size();
  const auto [stop, error] = whole ? std::from_chars(&word.front(), last, value.emplace<int64_t>())
                                   : std::from_chars(&word.front(), last, value.emplace<double>());
  return error == std::errc() && stop == last;
}

// Calls `visit` with each name and value. False, perhaps after some calls, if the line is not of that kind.
template <typename Visit>
bool scan_flat_json(std::string_view line, const Visit& visit) {
  if (!line.starts_with('{')) return false;
  do {
    std::string_view name;
    FlatValue value;
    line.remove_prefix(1);
    if (!take_flat_text(line, name) || !line.starts_with(':')) return false;
    line.remove_prefix(1);
    if (!take_flat_value(line, value)) return false;
    visit(name, value);
  } while (line.starts_with(','));
  return line == "}";
}

}  // namespace run::store
