#pragma once

#include <map>
#include <optional>

#include "base/units.hpp"
#include "store/json_log.hpp"
#include "store/tensorboard.hpp"

namespace run::train {

// The main rank's lines of metrics.jsonl, and the same for TensorBoard. A failure to write is only a warning,
// since the disk may have room again by the next save.
class MetricsLog {
 public:
  MetricsLog(store::RunFolder folder, int attempt, bool tensorboard)
      : folder_(std::move(folder)), attempt_(attempt), wants_tensorboard_(tensorboard) {}

  // Says that the steps from this one on are about to be trained, perhaps again.
  void start_at(int64_t step);

  // Throws if a later attempt has taken over.
  void add(int64_t step, const std::map<std::string, double>& metrics);

 private:
  template <typename Write>
  void attempt_to(const Write& write);

  store::RunFolder folder_;
  int attempt_;
  bool wants_tensorboard_;
  std::optional<store::JsonLog> lines_;
  std::optional<store::TensorBoardLog> tensorboard_;
  bool warned_ = false;
  Clock::time_point checked_at_;  // that this attempt is still the newest
};

}  // namespace run::train
