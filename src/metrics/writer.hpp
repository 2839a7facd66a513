#pragma once

#include <functional>

#include "base/units.hpp"
#include "metrics/sample.hpp"
#include "store/identity.hpp"
#include "store/json_log.hpp"

namespace run::metrics {

// Returns the row as a line of metrics.jsonl, without the `attempt` field.
Json line_of(const Row& row);
Row row_of(const Json& line);

// Returns nothing if the row has no training loss. The loss is recognised by the same names as in
// run_client.py.
std::optional<bool> loss_is_finite(const Row& row);

// Writes an attempt's metrics to metrics.jsonl and to an event file for TensorBoard. A failure to write is
// only a warning, since the disk may have room again by the next checkpoint.
class Writer {
 public:
  Writer(store::AttemptRef attempt, bool tensorboard)
      : attempt_(std::move(attempt)), wants_tensorboard_(tensorboard) {}

  // Says that the steps from this one on are about to be trained, perhaps again.
  void start_at(int64_t step);

  // Takes an object with `step`, `time` and the program's values. Only its numbers go to TensorBoard.
  void add(Json line);

  // Whether the writer has seen that a later attempt has begun. It then writes nothing more.
  bool is_superseded() const { return superseded_; }

 private:
  void write_or_warn(const std::function<void()>& write);
  void append_event(const std::string& record);

  store::AttemptRef attempt_;
  bool wants_tensorboard_;
  std::optional<store::JsonLog> lines_;
  fs::path events_path_;
  Fd events_;
  off_t events_size_ = 0;
  Clock::time_point checked_at_;  // when we last checked for a later attempt
  bool superseded_ = false;
  bool warned_ = false;
};

}  // namespace run::metrics
