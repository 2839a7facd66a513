#pragma once

#include "base/units.hpp"
#include "store/identity.hpp"
#include "store/json_log.hpp"

namespace run::worker {

// Appends what the program logs to metrics.jsonl. A failure to write is only a warning.
class MetricsWriter {
 public:
  explicit MetricsWriter(store::AttemptRef attempt) : attempt_(std::move(attempt)) {}

  void add(Json values);

 private:
  store::AttemptRef attempt_;
  std::optional<store::JsonLog> file_;
  Clock::time_point checked_at_;
  bool superseded_ = false;
  bool warned_ = false;
};

}  // namespace run::worker
