#include "view/terminal.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/unicode.hpp"
#include "config/config.hpp"

namespace run::view {
namespace {

// Returns the length in bytes and the width in columns of the longest prefix that fits.
std::pair<size_t, size_t> fitting_start(std::string_view text, size_t limit) {
  size_t width = 0;
  std::string_view rest = text;
  while (!rest.empty()) {
    if (rest.starts_with('\x1b')) {
      rest.remove_prefix(std::min(rest.find('m'), rest.size() - 1) + 1);
      continue;
    }
    std::string_view after = rest;
    const size_t columns = columns_of(take_character(after).value_or(kReplacementCharacter));
    if (width + columns > limit) break;
    width += columns;
    rest = after;
  }
  return {text.size() - rest.size(), width};
}

bool has_utf8_locale(const Env& env) {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    if (const auto locale = lookup(env, name)) return contains(replace_all(lower(*locale), "-", ""), "utf8");
  }
  return false;
}

constexpr size_t kGap = 2;

// Drops the columns that may be left out, and then narrows the widest of the others.
void fit_columns(const std::vector<Column>& columns, std::vector<size_t>& widths, size_t limit) {
  constexpr size_t kNarrowest = 8;
  const auto total = [&] {
    return std::accumulate(widths.begin(), widths.end(), size_t{0},
                           [](size_t sum, size_t width) { return sum + (width > 0 ? width + kGap : 0); });
  };
  while (total() > limit + kGap) {
    std::optional<size_t> to_drop;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (widths[i] > 0 && columns[i].drop_order > (to_drop ? columns[*to_drop].drop_order : 0)) to_drop = i;
    }
    const size_t excess = total() - limit - kGap;
    if (to_drop) {
      const bool stays_useful = widths[*to_drop] >= excess + 3 * kNarrowest;
      widths[*to_drop] = stays_useful ? widths[*to_drop] - excess : 0;
      continue;
    }
    size_t& widest = *std::ranges::max_element(widths);
    if (widest <= kNarrowest) return;
    --widest;
  }
}

}  // namespace

Colour colour_of(store::State state) {
  constexpr std::array kColours{Colour::kYellow, Colour::kCyan,  Colour::kGreen, Colour::kRed,
                                Colour::kPlain,  Colour::kPlain, Colour::kFaint};
  return kColours.at(static_cast<size_t>(state));
}

Style Style::of(int fd, const Env& env) {
  Style style{.unicode = has_utf8_locale(env)};
  if (isatty(fd) == 0) return style;
  winsize size{};
  style.width = ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  style.colour = !lookup(env, "NO_COLOR") && lookup(env, "TERM") != "dumb";
  return style;
}

std::string Style::paint(const std::string& text, Colour wanted) const {
  return colour && wanted != Colour::kPlain && !text.empty()
             ? fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(wanted), text)
             : text;
}

std::string Style::bar(double share, size_t columns) const {
  const auto full = static_cast<size_t>(std::clamp(share, 0.0, 1.0) * static_cast<double>(columns));
  return paint(repeated(unicode ? "━" : "#", full), Colour::kCyan) +
         paint(repeated(unicode ? "─" : "-", columns - full), Colour::kFaint);
}

std::string repeated(std::string_view mark, size_t count) {
  return replace_all(std::string(count, ' '), " ", mark);
}

std::string one_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  return line;
}

size_t width_of(std::string_view text) { return fitting_start(text, SIZE_MAX).second; }

std::string clip(std::string_view text, size_t width) {
  if (fitting_start(text, width).first == text.size()) return std::string(text);
  if (width == 0) return "";
  const std::string_view kept = text.substr(0, fitting_start(text, width - 1).first);
  return fmt::format("{}~{}", kept, contains(kept, "\x1b") ? "\x1b[0m" : "");
}

Strings wrap(std::string_view text, size_t width) {
  Strings lines;
  do {
    size_t length = fitting_start(text, std::max<size_t>(width, 2)).first;
    const size_t space = length < text.size() ? text.rfind(' ', length) : std::string_view::npos;
    if (space != std::string_view::npos && space > 0) length = space;
    lines.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(text.find_first_not_of(' ', length), text.size()));
  } while (!text.empty());
  return lines;
}

std::string brief_time(double seconds) {
  const auto whole = static_cast<int64_t>(std::clamp(seconds, 0.0, 1e12));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m", whole / 60);
  if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
  return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
}

std::string brief_value(const Json& value) {
  return value.is_number_float() ? fmt::format("{:.5g}", value.get<double>())
                                 : one_line(config::plain_text(value));
}

Strings render_table(const std::vector<Column>& columns, std::vector<Strings> rows, const Style& style) {
  std::vector<size_t> widths(columns.size());
  Strings titles;
  for (size_t i = 0; i < columns.size(); ++i) {
    for (const Strings& row : rows) widths[i] = std::max(widths[i], width_of(row[i]));
    if (widths[i] > 0) widths[i] = std::max(widths[i], width_of(columns[i].title));
    titles.push_back(style.paint(columns[i].title, Colour::kBold));
  }
  rows.insert(rows.begin(), titles);
  if (style.width) fit_columns(columns, widths, *style.width);
  Strings lines;
  for (const Strings& row : rows) {
    std::string line;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string cell = clip(row[i].empty() && i + 1 < columns.size() ? "-" : row[i], widths[i]);
      const size_t room = widths[i] - width_of(cell);
      line.append(columns[i].right ? room : 0, ' ')
          .append(cell)
          .append(kGap + (columns[i].right ? 0 : room), ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    lines.push_back(style.width ? clip(line, *style.width) : std::move(line));
  }
  return lines;
}

}  // namespace run::view
