#include "checkpoint/auto_interval.hpp"

#include <algorithm>
#include <cmath>

namespace run::checkpoint {
namespace {

// The prior is one fault in this time. It is pessimistic, since most faults come early in a run. That costs
// little, because the share of saving is bounded, and each hour without a fault outweighs it.
constexpr double kPriorSecondsPerFault = 600;
// Saves vary, so this leaves room below the promised 1 %.
constexpr double kLargestShare = 0.008;
// A background save hardly pauses training, but it still takes CPU time and loads the file system.
constexpr double kCostOfBackgroundWork = 0.1;

constexpr Duration kUntilFirstMeasurement = std::chrono::seconds(30);
// The earlier attempt's last save may have been slowed by whatever ended that attempt.
constexpr Duration kLongestFirstInterval = std::chrono::minutes(30);
constexpr size_t kRememberedSaves = 3;

}  // namespace

AutoInterval::AutoInterval(const store::History& history) : seconds_used_(history.seconds_used()) {
  // A stop comes with a warning and a save, so it loses nothing.
  faults_ = std::ranges::count_if(
      history.attempts, [](const store::Attempt& one) { return one.began && one.failure() != nullptr; });
  if (const auto save = history.latest_save_seconds())
    add({duration_of(save->total), duration_of(save->pause)});
  has_saved_ = false;
}

void AutoInterval::add(const SaveTime& save) {
  costs_.push_back(std::max(seconds_of(save.pause), kCostOfBackgroundWork * seconds_of(save.total)));
  if (costs_.size() > kRememberedSaves) costs_.pop_front();
  has_saved_ = true;
}

// Young's and Daly's rule: the time spent on saves and the time lost to faults have the least sum at an
// interval of sqrt(2 * cost * time between faults).
Duration AutoInterval::interval(Duration age) const {
  if (costs_.empty()) return kUntilFirstMeasurement;
  std::deque<double> sorted = costs_;
  std::ranges::sort(sorted);
  const double cost = sorted[(sorted.size() - 1) / 2];  // one slow save must not put the next off for hours
  const double between_faults =
      (kPriorSecondsPerFault + seconds_used_ + seconds_of(age)) / static_cast<double>(1 + faults_);
  const Duration best =
      duration_of(std::max({std::sqrt(2 * cost * between_faults), cost / kLargestShare, 1.0}));
  return has_saved_ ? best : std::min(best, kLongestFirstInterval);
}

}  // namespace run::checkpoint
