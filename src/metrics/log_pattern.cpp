#include "metrics/log_pattern.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"

// Each take_ function removes what it has read from the start of `text`, and changes nothing if it fails.
namespace run::metrics {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t'; }

std::string_view take_while(std::string_view& text, bool (*test)(char)) {
  const std::string_view taken(text.begin(), std::ranges::find_if_not(text, test));
  text.remove_prefix(taken.size());
  return taken;
}

bool take_plain(std::string_view& text, std::string_view plain) {
  std::string_view rest = text;
  while (!plain.empty()) {
    if (!take_while(plain, is_blank).empty()) {
      if (take_while(rest, is_blank).empty()) return false;
      continue;
    }
    if (!rest.starts_with(plain.front())) return false;
    rest.remove_prefix(1);
    plain.remove_prefix(1);
  }
  text = rest;
  return true;
}

std::string take_sign(std::string_view& text) {
  if (take_plain(text, "-")) return "-";
  take_plain(text, "+");
  return "";
}

// Takes a mark, such as the decimal point, and the digits after it. The result is empty unless both are
// there.
std::string take_digits_after(std::string_view& text, std::string_view mark) {
  std::string_view rest = text;
  if (!take_plain(rest, mark)) return "";
  const std::string sign = mark == "e" || mark == "E" ? take_sign(rest) : "";
  const std::string_view digits = take_while(rest, is_digit);
  if (digits.empty() || (mark == "," && digits.size() != 3)) return "";
  text = rest;
  return fmt::format("{}{}{}", mark == "," ? "" : mark, sign, digits);
}

std::string take_decimal(std::string_view& text, bool with_thousands) {
  std::string number(take_while(text, is_digit));
  if (with_thousands && !number.empty() && number.size() <= 3 && number.front() != '0') {
    for (std::string group; !(group = take_digits_after(text, ",")).empty();) number += group;
  }
  number += take_digits_after(text, ".");
  if (!number.empty()) number += take_digits_after(text, text.starts_with('E') ? "E" : "e");
  return number;
}

// Takes a number such as "3", "-1.5", ".5", "1e-4", "1,000", "nan" or "inf".
std::optional<double> take_number(std::string_view& text, bool with_thousands) {
  std::string_view rest = text;
  const std::string sign = take_sign(rest);
  std::string number = take_decimal(rest, with_thousands);
  if (number.empty()) {
    number = lower(take_while(rest, is_word_char));
    if (!has({"nan", "inf", "infinity"}, number)) return std::nullopt;
  }
  text = rest;
  return std::strtod((sign + number).c_str(), nullptr);
}

// Takes one word and the plain text after it. The word ends where that text first appears.
bool take_word_and(std::string_view& text, std::string_view plain) {
  for (std::string_view rest = text; !rest.empty() && !is_blank(rest.front());) {
    rest.remove_prefix(1);
    if (!take_plain(rest, plain)) continue;
    text = rest;
    return true;
  }
  return false;
}

bool names_a_step(std::string_view name) { return name == "step" || name == "last_step"; }

// This keeps "loss {loss}" from matching "val_loss 2", and "{step}/" from matching the end of "1.25/".
bool continues_a_word(char previous, char next) {
  return is_word_char(next) &&
         (is_word_char(previous) || previous == '/' || (previous == '.' && is_digit(next)));
}

}  // namespace

LogPattern::LogPattern(std::string_view text) {
  if (contains(text, "\n")) throw Error("it has a line break", "write a pattern for each line");
  for (text = trim(text); !text.empty();) {
    std::string& plain = fields_.empty() ? before_ : fields_.back().after;
    const size_t end = text.find('}');
    if (text.starts_with("{{") || text.starts_with("}}")) {
      plain += text.front();
      text.remove_prefix(2);
    } else if (text.starts_with('{') && end != std::string_view::npos) {
      add_field(text.substr(1, end - 1));
      text.remove_prefix(end + 1);
    } else if (text.starts_with('{') || text.starts_with('}')) {
      throw Error(fmt::format("it has a lone {}", text.front()), "write {{ or }} for a plain brace");
    } else {
      plain += text.front();
      text.remove_prefix(1);
    }
  }
  if (std::ranges::all_of(fields_, &std::string::empty, &Field::name)) {
    throw Error(
        "it names no number",
        R"(copy a line of the log, and put a name in place of each number: "iter {step}: loss {loss}")");
  }
}

void LogPattern::add_field(std::string_view name) {
  if (!std::ranges::all_of(name, [](char c) { return is_word_char(c) || contains("/.-@", {&c, 1}); })) {
    throw Error(fmt::format("{{{}}} is not a name", name),
                "write a name alone, like {loss}, with no format; {{ and }} are plain braces");
  }
  if (name != "step" && is_reserved(name)) {
    throw Error(fmt::format("every line of metrics has its own {}", name),
                fmt::format("choose another name, such as {{step_{}}}, or skip it with {{}}", name));
  }
  if (!name.empty() && std::ranges::count(fields_, name, &Field::name) > 0)
    throw Error(fmt::format("it has {{{}}} twice", name), "rename one, or skip it with {}");
  if (!fields_.empty() && fields_.back().after.empty()) {
    throw Error(fmt::format("nothing separates {{{}}} from {{{}}}", fields_.back().name, name),
                "put the text that the program prints between them");
  }
  fields_.push_back({std::string(name)});
}

bool LogPattern::has_step() const { return std::ranges::count(fields_, "step", &Field::name) > 0; }

std::optional<Sample> LogPattern::match(std::string_view line) const {
  const bool starts_with_word = before_.empty() && fields_.front().name.empty();
  for (size_t at = 0; at < line.size(); ++at) {
    if (at > 0 && (starts_with_word ? !is_blank(line[at - 1]) : continues_a_word(line[at - 1], line[at])))
      continue;
    if (auto sample = match_start(line.substr(at))) return sample;
  }
  return std::nullopt;
}

std::optional<Sample> LogPattern::match_start(std::string_view text) const {
  if (!take_plain(text, before_)) return std::nullopt;
  Sample sample;
  for (const auto& [name, after] : fields_) {
    take_while(text, is_blank);  // numbers are often padded to a width
    if (name.empty()) {
      if (!take_word_and(text, after)) return std::nullopt;
      continue;
    }
    const auto number = take_number(text, /*with_thousands=*/after != ",");
    if (!number || !take_plain(text, after)) return std::nullopt;
    if (!names_a_step(name)) {
      sample.values.emplace_back(name, *number);
      continue;
    }
    if (*number != std::floor(*number) || *number < 0 || *number >= static_cast<double>(kStepLimit))
      return std::nullopt;
    (name == "step" ? sample.step : sample.last_step) = static_cast<int64_t>(*number);
  }
  return sample;
}

}  // namespace run::metrics
