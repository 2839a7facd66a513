#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace run {

using Duration = std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

// Parses "90s", "1d12h", "1.5h", or Slurm's "H:M:S", "D-H", "D-H:M" and "D-H:M:S". A bare number and "1:30"
// are refused, because people and Slurm read them differently.
std::optional<Duration> parse_duration(std::string_view text);

// Parses a time as Slurm does: "90" is minutes, and "1:30" is minutes and seconds.
std::optional<Duration> parse_slurm_time(const std::string& text);

// Returns the bytes in "64G", "64GB", "64 GiB" or "1.5t". Units are powers of 1024, as in Slurm. Only "0" may
// have no unit.
std::optional<int64_t> parse_size(std::string_view text);

// Returns text such as "1h30m", "45s" or "250ms".
std::string format_duration(Duration duration);

// Returns text such as "12K", "640M", "1.5G" or "64G".
std::string format_size(int64_t bytes);

inline double seconds_of(Duration duration) { return std::chrono::duration<double>(duration).count(); }
// Rounds to milliseconds. Negative numbers become 0, and the result is at most about 30 years.
Duration duration_of(double seconds);
Duration time_since(Clock::time_point start);

double epoch_seconds();

// The time of a clock, in microseconds.
template <typename Kind = Clock>
int64_t now_us() {
  return std::chrono::duration_cast<std::chrono::microseconds>(Kind::now().time_since_epoch()).count();
}

// Returns the local time as text such as "2026-01-31 14:05:09".
std::string format_time(double epoch);

}  // namespace run
