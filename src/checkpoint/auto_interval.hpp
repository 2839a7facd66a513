#pragma once

#include <deque>

#include "checkpoint/save.hpp"
#include "store/history.hpp"

namespace run::checkpoint {

// Chooses the time between checkpoints for checkpoint.every = "auto".
class AutoInterval {
 public:
  AutoInterval() = default;
  // Takes the faults and the latest save of a run's earlier attempts.
  explicit AutoInterval(const store::History& history);

  void add(const SaveTime& save);

  // `age` is how long the current attempt has run without a fault.
  Duration interval(Duration age) const;

 private:
  double seconds_used_ = 0;
  int64_t faults_ = 0;
  std::deque<double> costs_;  // of the latest saves, in seconds
  bool has_saved_ = false;    // in this attempt
};

}  // namespace run::checkpoint
