#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/units.hpp"
#include "store/find.hpp"

namespace run::view {

// A longer line of a log is cut off at this length, and gets a mark that says so.
constexpr size_t kLongestLogLine = size_t{256} << 10;
constexpr const char* kCutMark = " [... the rest of this line is only in the log file]";

// Makes a line of a log safe to print. Of a progress bar, it keeps only the last state.
std::string log_line(std::string_view line);

// Returns the last lines of a log, each passed through log_line.
Strings log_tail(const fs::path& log, size_t count);

// A sink for a LogReader.
bool to_stderr(std::string_view text);

struct LogChoice {
  std::optional<int> rank;      // show only this rank's log
  bool job = false;             // show only job.log
  std::optional<size_t> lines;  // start this many lines before the end of each log
};

// Merges a run's logs, or those of each point's rank 0, as they grow. Lines of several logs are prefixed.
class LogReader {
 public:
  using Sink = std::function<bool(std::string_view text)>;  // returns false once the reader has left

  LogReader(store::Target target, const LogChoice& choice, Sink sink);

  bool has_found_any() const;

  // Passes new text to the sink, and returns false if the sink did. Unless this is the `last` call, an
  // unfinished line is held back for a while, and logs that have long been idle are checked less often.
  bool catch_up(bool last);

 private:
  struct Source {
    std::string prefix;
    fs::path path;
    off_t offset = 0;
    std::string unfinished;
    bool is_cut = false;  // the rest of this line is left out

    Clock::time_point unfinished_since;
    Clock::time_point grown_at = Clock::now();
    Clock::time_point due;
  };

  void discover();
  bool read(Source& source, bool last);
  bool pass_on(const Source& source, std::string_view lines) const;

  store::Target target_;
  LogChoice choice_;
  Sink sink_;
  // The order is job.log, the nodes' logs, and then the ranks' logs down to rank 0.
  std::map<std::pair<int, int64_t>, Source> sources_;
  Clock::time_point discovered_at_;
};

}  // namespace run::view
