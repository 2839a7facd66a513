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
// for its step, before or after the save. If there is none, it is the last value logged since the previous
// checkpoint. The label's file stores the value, so that the comparison works across restarts.
class BestCheckpoint {
 public:
  explicit BestCheckpoint(Monitor monitor) : monitor_(std::move(monitor)) {}

  // Returns whether the label has moved.
  bool add_value(int64_t step, double value);
  void add_checkpoint(const Checkpoint& checkpoint, bool was_deferred);
  // Stops waiting for a value at the newest checkpoint's own step, and uses the last value before it.
  void use_earlier_value();

  const Monitor& monitor() const { return monitor_; }

 private:
  bool label_if_best(const fs::path& checkpoint, double value) const;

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
  std::deque<Value> values_;  // not yet matched to a checkpoint
  std::optional<Waiting> waiting_;
};

}  // namespace run::checkpoint
