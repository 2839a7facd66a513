#pragma once

#include "base/units.hpp"
#include "metrics/growing_file.hpp"
#include "metrics/log_pattern.hpp"

namespace run::metrics {

// Finds samples in the lines that are appended to a rank's log from now on.
class LogSource {
 public:
  // Once one of the logs has had a match, those after it are no longer read. If no pattern has a {step}, the
  // matches of the first pattern are counted as steps, from `steps_so_far` on.
  LogSource(std::vector<LogPattern> patterns, const std::vector<fs::path>& logs, int64_t steps_so_far);

  // A line counts once it has ended, or once the program has `finished` by itself.
  std::vector<Sample> read(bool finished);

 private:
  struct Log {
    GrowingFile file;
    std::string unfinished;
  };

  void match_lines(std::string& text, std::vector<Sample>& samples);
  void match_line(std::string_view line, std::vector<Sample>& samples);

  std::vector<LogPattern> patterns_;
  std::vector<Log> logs_;
  std::optional<int64_t> counted_steps_;
  double read_at_ = epoch_seconds();
};

}  // namespace run::metrics
