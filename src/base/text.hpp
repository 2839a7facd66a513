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
// Joins at most `shown` pieces, and then adds a text such as "and 3 more".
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
bool is_variable_name(std::string_view text);
bool has_control_chars(std::string_view text);
// Returns valid UTF-8 without the escape sequences and control characters that could control a terminal.
std::string printable(std::string_view text);

// Parses a string that has only decimal digits, with no sign and no spaces. Returns nothing on overflow.
std::optional<int64_t> parse_count(std::string_view text);

// Joins the neighbours among sorted numbers: 0, 1, 2 and 7 become "0-2" and "7".
Strings as_ranges(const std::vector<int64_t>& numbers);

// Returns text such as "1 rank" or "2 ranks".
std::string count_of(int64_t count, std::string_view noun);

// Quotes the text so that a shell reads it as one literal word.
std::string shell_quote(std::string_view text);

// Counts the edits (insert, delete, change, swap of neighbours) that turn one string into the other.
size_t edit_distance(std::string_view a, std::string_view b);

std::string to_hex(std::string_view bytes);

}  // namespace run
