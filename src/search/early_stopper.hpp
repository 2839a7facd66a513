#pragma once

#include "store/events.hpp"
#include "store/sweep.hpp"

namespace run::search {

// Decides for one point of a sweep whether it is pruned, from the lines of metrics that it logs.
//
// At each rung the point creates the empty file SWEEP/rungs/STEP/POINT=VALUE, and then lists that folder. So
// a comparison costs one listing however many points there are, and each file has one writer.
class EarlyStopper {
 public:
  // Returns nothing unless the run is a point of a sweep with early_stop.
  static std::optional<EarlyStopper> of(const store::RunFolder& point, const store::History& history);

  // Returns the reason if the point is to be pruned, and records each rung that it passes. A point that has
  // reached its `last_step` has nothing left to save, so it is compared but not pruned.
  std::optional<Fault> on_metrics(const Json& line, std::optional<int64_t> last_step,
                                  store::CoordinatorLog& log);

 private:
  EarlyStopper(const store::RunFolder& point, store::Sweep sweep, const store::History& history);

  // Returns why the point does not go on, if it does not.
  std::optional<std::string> compare_at(int64_t rung_step, const std::string& metric, double value) const;

  std::string point_;  // the name of its folder
  store::Sweep sweep_;
  store::EarlyStop rule_;
  int next_rung_ = 0;
  bool may_prune_ = true;  // false once the user has resumed it after it was pruned
  bool is_pruned_ = false;
};

}  // namespace run::search
