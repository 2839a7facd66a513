#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/env.hpp"
#include "base/text.hpp"
#include "store/history.hpp"

// Formats text for a terminal. Any text that comes from a run must pass through one_line or printable first.
namespace run::view {

enum class Colour : uint8_t {
  kPlain = 0,
  kBold = 1,
  kFaint = 2,
  kRed = 31,
  kGreen = 32,
  kYellow = 33,
  kCyan = 36
};

Colour colour_of(store::State state);

// What the output stream is able to show.
struct Style {
  bool colour = false;
  bool unicode = false;
  std::optional<size_t> width;  // nothing for a pipe or a file

  // Colour is used only on a terminal, and only if NO_COLOR is not set.
  static Style of(int fd, const Env& env);

  std::string paint(const std::string& text, Colour wanted) const;
  std::string bar(double share, size_t columns) const;
};

// Makes the text printable, and removes its line breaks and tabs.
std::string one_line(std::string_view text);

std::string repeated(std::string_view mark, size_t count);

// These three do not count the colour codes of Style::paint.
size_t width_of(std::string_view text);
std::string clip(std::string_view text, size_t width);  // a text that is cut ends in a ~
Strings wrap(std::string_view text, size_t width);      // breaks between words where it can

// Returns text such as "45s", "12m", "3h05m" or "4d07h".
std::string brief_time(double seconds);
// Formats a number with five significant digits.
std::string brief_value(const Json& value);

struct Column {
  std::string title;
  bool right = false;  // align to the right
  int drop_order = 0;  // on a narrow terminal, the highest is dropped first; 0 is never dropped
};

// Returns a line for the titles, and one for each row. An empty column is left out.
Strings render_table(const std::vector<Column>& columns, std::vector<Strings> rows, const Style& style);

}  // namespace run::view
