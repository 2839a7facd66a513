#pragma once

#include <functional>
#include <set>

#include "base/background.hpp"
#include "protocol/messages.hpp"
#include "store/events.hpp"
#include "store/identity.hpp"

namespace run::coordinator {

// Writes the coordinator's events on the background thread, so that a slow file system does not hold up the
// loop.
class EventWriter {
 public:
  EventWriter(Background& background, const store::AttemptRef& attempt);

  // Only the background thread may use it.
  store::CoordinatorLog& log() { return log_; }

  void record(std::function<void(store::CoordinatorLog&)> write);
  void note_lost(const std::string& host);
  void note_last_step(int64_t step);
  // Progress is recorded less often as the attempt grows old, unless this is the `last` time.
  void note_progress(const protocol::Heartbeat& all, Duration age, bool last = false);

  // Calls back once all events are on the disk.
  void close(Loop::Callback then);

 private:
  Background& background_;
  store::CoordinatorLog log_;
  std::set<std::string> lost_;
  bool client_ = false;
  std::optional<int64_t> last_step_;
  std::optional<int64_t> noted_step_;
  Duration noted_at_{};
};

}  // namespace run::coordinator
