#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace run {

using Duration = std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

// "90s", "1d12h", "1.5h", or Slurm's "H:M:S", "D-H", "D-H:M" and "D-H:M:S".
// A bare number and "1:30" are refused: people and Slurm read them differently.
std::optional<Duration> parse_duration(std::string_view text);

// The same as Slurm reads it: "90" is minutes, and "1:30" minutes and seconds.
std::optional<Duration> parse_slurm_time(const std::string& text);

// Bytes in "64G", "64GB", "64 GiB" or "1.5t". Units are powers of 1024, as in Slurm. "0" needs none.
std::optional<int64_t> parse_size(std::string_view text);

// "1h30m", "45s", "250ms".
std::string format_duration(Duration duration);

double epoch_seconds();

// "2026-01-31 14:05:09", in local time.
std::string format_time(double epoch);

}  // namespace run
