#include "base/units.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/text.hpp"

namespace run {
namespace {

struct TimeUnit {
  std::string_view name;
  int64_t ms;
};
constexpr std::array<TimeUnit, 5> kTimeUnits{
    {{"d", 86'400'000}, {"h", 3'600'000}, {"m", 60'000}, {"s", 1000}, {"ms", 1}}};
constexpr double kMaxMs = 100.0 * 365 * 86'400'000;  // a century, which the clocks can still add
constexpr double kMaxBytes = 0x1p60;

std::string_view take(std::string_view& text, std::string_view allowed) {
  const std::string_view head = text.substr(0, text.find_first_not_of(allowed));
  text = trim(text.substr(head.size()));
  return head;
}

std::optional<double> take_number(std::string_view& text) {
  const std::string_view digits = take(text, "0123456789.");
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return value;
}

std::optional<double> slurm_ms(std::string_view text) {
  const Strings halves = split(text, '-');
  Strings fields = split(halves.back(), ':');
  if (halves.size() > 2 || fields.size() > 3 || (halves.size() == 1 && fields.size() != 3))
    return std::nullopt;
  fields.insert(fields.begin(), halves.size() == 2 ? halves.front() : "0");
  double ms = 0;
  for (size_t i = 0; i < fields.size(); ++i) {
    const auto count = parse_count(fields[i]);
    if (!count) return std::nullopt;
    ms += static_cast<double>(*count) * static_cast<double>(kTimeUnits.at(i).ms);
  }
  return ms;
}

std::optional<double> suffixed_ms(std::string_view text) {
  double ms = 0;
  const auto* unit = kTimeUnits.begin();  // units go from large to small
  while (!text.empty()) {
    const auto number = take_number(text);
    const std::string_view name = take(text, "dhmsin");
    unit = std::ranges::find(unit, kTimeUnits.end(), name == "min" ? "m" : name, &TimeUnit::name);
    if (!number || unit == kTimeUnits.end()) return std::nullopt;
    ms += *number * static_cast<double>(unit->ms);
    ++unit;
  }
  return ms;
}

}  // namespace

std::optional<Duration> parse_duration(std::string_view text) {
  const std::string clean = lower(trim(text));
  if (clean.empty()) return std::nullopt;
  const auto ms = is_digit(clean.back()) ? slurm_ms(clean) : suffixed_ms(clean);
  if (!ms || *ms > kMaxMs) return std::nullopt;
  return Duration(std::llround(*ms));
}

std::optional<Duration> parse_slurm_time(const std::string& text) {
  if (contains(text, "-") || std::ranges::count(text, ':') > 1) return parse_duration(text);
  return parse_duration("0:" + text + (contains(text, ":") ? "" : ":0"));
}

std::optional<int64_t> parse_size(std::string_view text) {
  const std::string clean = lower(trim(text));
  if (clean == "0") return 0;
  std::string_view rest = clean;
  const auto number = take_number(rest);
  if (!number || rest.empty()) return std::nullopt;
  const size_t power = std::string_view("kmgtp").find(rest.front());
  rest.remove_prefix(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) return std::nullopt;
  const double bytes = std::ldexp(*number, 10 * static_cast<int>(power + 1));
  if (bytes > kMaxBytes) return std::nullopt;
  return std::llround(bytes);
}

std::string format_size(int64_t bytes) {
  const double gigabytes = static_cast<double>(bytes) / 0x1p30;
  if (bytes > 0 && bytes < 1 << 20) return fmt::format("{}K", (bytes + 1023) / 1024);
  if (gigabytes < 1) return fmt::format("{:.0f}M", 1024 * gigabytes);
  return fmt::format("{:.{}f}G", gigabytes, gigabytes < 10 && bytes % (1 << 30) != 0 ? 1 : 0);
}

std::string format_duration(Duration duration) {
  std::string text;
  int64_t ms = duration.count();
  for (const TimeUnit& unit : kTimeUnits) {
    if (ms >= unit.ms) text += std::to_string(ms / unit.ms) + std::string(unit.name);
    ms %= unit.ms;
  }
  return text.empty() ? "0s" : text;
}

std::string format_time(double epoch) {
  const auto time = static_cast<time_t>(epoch);
  tm parts{};
  localtime_r(&time, &parts);
  std::array<char, 32> text{};
  return {text.data(), strftime(text.data(), text.size(), "%F %T", &parts)};
}

Duration duration_of(double seconds) { return Duration(std::llround(std::clamp(seconds, 0.0, 1e9) * 1000)); }

Duration time_since(Clock::time_point start) { return std::chrono::round<Duration>(Clock::now() - start); }

double epoch_seconds() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<double>(std::chrono::duration_cast<std::chrono::microseconds>(now).count()) / 1e6;
}

}  // namespace run
