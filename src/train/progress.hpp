#pragma once

#include <optional>

#include "base/units.hpp"
#include "run/session.hpp"
#include "store/json_log.hpp"

namespace run::train {

// Writes the main rank's line of progress and of metrics.jsonl.
class Progress {
 public:
  Progress(Session& session, int64_t first_step, int64_t last_step);

  // Leaves the time of `work` out of the step time.
  template <typename Work>
  void untimed(const Work& work) {
    const auto start = Clock::now();
    work();
    since_ += Clock::now() - start;
  }

  void report(int64_t step, double loss, double rate, std::optional<double> val_loss);

 private:
  Session& session_;
  std::optional<store::JsonLog> metrics_;
  int64_t reported_step_;
  int64_t last_step_;
  bool warned_ = false;
  Clock::time_point since_ = Clock::now();
  Clock::time_point checked_at_;  // that this attempt is still the newest
};

}  // namespace run::train
