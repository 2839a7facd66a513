#pragma once

#include "metrics/sample.hpp"

namespace run::metrics {

// How far a program has come, according to its samples.
struct Progress {
  std::optional<int64_t> first_step;
  std::optional<int64_t> step;       // the highest step so far
  std::optional<int64_t> last_step;  // the step at which training will end
};

// What a program has reported since the last update.
struct Update {
  std::vector<Row> rows;
  Progress progress;
  bool advanced = false;  // there is a new step or a new value
};

// Turns one attempt's samples into rows. A sample without a step belongs to the step before it, or at the
// start to the first one. A value that is only printed again, as progress bars do, is dropped.
class SampleMerger {
 public:
  Update add(const std::vector<Sample>& samples);

 private:
  Progress progress_;
  std::optional<int64_t> current_step_;
  Values current_values_;  // the values already reported for that step
  Values waiting_;         // values that came before the first step
};

}  // namespace run::metrics
