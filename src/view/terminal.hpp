#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/env.hpp"
#include "base/text.hpp"
#include "store/history.hpp"

// Text for a terminal. Whatever comes from a run must pass through one_line or printable first.
namespace run::view {

enum class Ink : uint8_t {
  kPlain = 0,
  kBold = 1,
  kFaint = 2,
  kRed = 31,
  kGreen = 32,
  kYellow = 33,
  kCyan = 36
};

Ink ink_of(store::State state);

// What the output can show.
struct Style {
  bool colour = false;
  bool unicode = false;
  std::optional<size_t> width;  // nothing for a pipe or a file

  // Colour needs a terminal, and no NO_COLOR.
  static Style of(int fd, const Env& env);

  std::string paint(const std::string& text, Ink ink) const;
  std::string bar(double share, size_t columns) const;
};

// Printable, and without line breaks and tabs.
std::string one_line(std::string_view text);

std::string repeated(std::string_view mark, size_t count);

// These pass over the colours of Style::paint.
size_t width_of(std::string_view text);
std::string clip(std::string_view text, size_t width);  // a cut text ends in a mark
Strings wrap(std::string_view text, size_t width);      // between words, where it can

// "45s", "12m", "3h05m", "4d07h"
std::string brief_time(double seconds);
// With five digits.
std::string brief_value(const Json& value);

struct Column {
  std::string title;
  bool right = false;  // aligned
  int spare = 0;       // on a narrow terminal, the column with the highest goes first; 0 stays
};

// A line for the titles, and one for each row. A column with nothing in it is left out.
Strings render_table(const std::vector<Column>& columns, std::vector<Strings> rows, const Style& style);

}  // namespace run::view
