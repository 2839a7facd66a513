#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/unicode.hpp"

namespace run {

using Strings = std::vector<std::string>;

// Keeps empty pieces: "a,,b" has three, and "" has one.
Strings split(std::string_view text, char separator);
std::string join(const Strings& pieces, std::string_view separator);
// The same for at most `shown` of them, and then "and 3 more".
std::string abridge(const Strings& pieces, size_t shown, std::string_view separator = ", ");
std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string upper(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
bool contains(std::string_view text, std::string_view part);

bool contains_any(std::string_view text, const Strings& parts);
bool has(const Strings& list, std::string_view item);
std::string last_lines(std::string_view text, size_t count);

bool is_digit(char c);
bool is_word_char(char c);  // a letter, a digit or _
bool has_control_chars(std::string_view text);
// As UTF-8, without the escape sequences and control characters by which it could steer a terminal.
std::string printable(std::string_view text);

// A whole string of decimal digits that fits; no sign and no spaces.
std::optional<int64_t> parse_count(std::string_view text);

// "1 rank", "2 ranks".
std::string count_of(int64_t count, std::string_view noun);

// One shell word that means exactly `text`.
std::string shell_quote(std::string_view text);

// The edits (insert, delete, change, swap of neighbours) that turn one string into the other.
size_t edit_distance(std::string_view a, std::string_view b);

std::string to_hex(std::string_view bytes);

}  // namespace run
