#pragma once

#include <deque>

#include "checkpoint/catalog.hpp"

namespace run::checkpoint {

// The metric by which checkpoint.keep_best judges a checkpoint.
struct Monitor {
  std::string metric;
  bool higher_is_better = false;
};

// Gives the label `best` to the checkpoint with the best logged value. A checkpoint's value is the one logged
// for its step, before or after the save. Failing that, it is the last one since the checkpoint before.
// The label's file holds the value, so the best one stays the best across restarts.
class BestCheckpoint {
 public:
  explicit BestCheckpoint(Monitor monitor) : monitor_(std::move(monitor)) {}

  // Returns whether the label has moved.
  bool add_value(int64_t step, double value);
  void add_checkpoint(const Checkpoint& checkpoint);
  // Stops waiting for a value of the newest checkpoint's own step.
  void settle();

  const Monitor& monitor() const { return monitor_; }
  bool has_seen_value() const { return has_seen_value_; }

 private:
  bool offer(const fs::path& checkpoint, double value) const;

  struct Value {
    int64_t step;
    double value;
  };
  struct Waiting {
    fs::path dir;
    int64_t step;
    std::optional<double> earlier_value;
  };

  Monitor monitor_;
  std::deque<Value> values_;  // that no checkpoint has been judged by
  std::optional<Waiting> waiting_;
  bool has_seen_value_ = false;
};

}  // namespace run::checkpoint
