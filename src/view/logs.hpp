#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "store/find.hpp"

namespace run::view {

// A longer line of a log is cut short, and ends in the mark.
constexpr size_t kLongestLogLine = size_t{256} << 10;
constexpr const char* kCutMark = " [... the rest of this line is only in the log file]";

// A line of a log as it may be shown: printable, and of a progress bar only its last state.
std::string log_line(std::string_view line);

// The last lines of a log, as log_line gives them.
Strings log_tail(const fs::path& log, size_t count);

struct LogChoice {
  std::optional<int> rank;      // that one's alone
  bool job = false;             // job.log alone
  std::optional<size_t> lines;  // to start with, from the end of each log; else all
};

// Merges a run's logs, or those of each point's rank 0, as they grow. Lines of several logs are prefixed.
class LogReader {
 public:
  using Sink = std::function<bool(std::string_view text)>;  // false once no one reads on

  LogReader(store::Target target, const LogChoice& choice, Sink sink);

  bool has_found_any() const;

  // Passes on what is new, and returns false if the sink has. Unless it is the `last` call, a line that is
  // not finished waits a while, and logs that have long been idle are looked at less often.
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
  std::map<std::pair<int, int64_t>, Source> sources_;  // the job, nodes, and ranks down to 0
  Clock::time_point discovered_at_;
};

}  // namespace run::view
