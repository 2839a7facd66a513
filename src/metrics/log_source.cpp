#include "metrics/log_source.hpp"

#include <cmath>

namespace run::metrics {
namespace {

// A longer line is taken to be a dump of data, and is skipped.
constexpr size_t kLongestLogLine = size_t{16} << 10;

}  // namespace

LogSource::LogSource(std::vector<LogPattern> patterns, const std::vector<fs::path>& logs,
                     int64_t steps_so_far)
    : patterns_(std::move(patterns)) {
  for (const fs::path& log : logs)
    logs_.push_back({{log, is_file(log) ? size_of(open_file(log, O_RDONLY)) : 0}});
  if (std::ranges::none_of(patterns_, &LogPattern::has_step)) counted_steps_ = steps_so_far;
}

std::vector<Sample> LogSource::read(bool finished) {
  std::vector<Sample> samples;
  for (auto log = logs_.begin(); log != logs_.end(); ++log) {
    for (std::string piece; !(piece = log->file.read_more()).empty();)
      match_lines(log->unfinished += piece, samples);
    if (finished) match_lines(log->unfinished += '\n', samples);
    if (samples.empty()) continue;
    logs_.erase(log + 1, logs_.end());
    break;
  }
  // A log has no times, so the samples are spread evenly over the time since the last reading.
  const double since = std::exchange(read_at_, epoch_seconds());
  for (double count = 0; Sample& sample : samples)
    sample.time = std::lerp(since, read_at_, ++count / static_cast<double>(samples.size()));
  return samples;
}

// Leaves the unfinished line in `text`. A progress bar ends each of its states with a carriage return.
void LogSource::match_lines(std::string& text, std::vector<Sample>& samples) {
  std::string_view rest = text;
  for (size_t end = 0; (end = rest.find_first_of("\r\n")) != std::string_view::npos;
       rest.remove_prefix(end + 1)) {
    if (end < kLongestLogLine) match_line(printable(rest.substr(0, end)), samples);
  }
  text = std::string(rest.substr(0, kLongestLogLine));
}

void LogSource::match_line(std::string_view line, std::vector<Sample>& samples) {
  const auto first_of_line = std::ssize(samples);
  for (const LogPattern& pattern : patterns_) {
    auto sample = pattern.match(line);
    if (!sample) continue;
    if (counted_steps_ && &pattern == &patterns_.front()) sample->step = ++*counted_steps_;
    // The line's step goes first, since it also holds for the patterns that have none.
    const auto place = sample->step ? samples.begin() + first_of_line : samples.end();
    samples.insert(place, std::move(*sample));
  }
}

}  // namespace run::metrics
