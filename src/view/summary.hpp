#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/disk_use.hpp"
#include "runs/status_query.hpp"

namespace run::view {

// What a list shows of a run. Making it takes two small reads, however long the run is.
struct Summary {
  const runs::Run* run = nullptr;
  std::string label;
  Json metrics;  // the latest value of each metric
  Json params;   // the values of the keys that were asked for
  std::optional<int64_t> step;
  std::optional<int64_t> last_step;  // the step at which training will end
  std::optional<double> progress;    // from 0 to 1
  std::optional<double> score;       // the value by which it is ranked, or else its loss
  Strings tags;
  std::optional<DiskUse> disk_use;  // only if it was asked for

  store::State state() const { return run->status.state; }
  // Returns NaN for a metric whose logged value was not finite.
  std::optional<double> metric(const std::string& name) const;
};

struct SummaryOptions {
  Strings keys;
  std::string metric;       // is searched for however long ago it was logged
  bool validation = false;  // search for val_loss if `metric` is empty, which takes longer
  bool all_metrics = true;  // if false, read only those two and the file's last line
  bool disk_use = false;
};

// The summaries point into `runs`.
std::vector<Summary> summarise(const runs::Runs& runs, const SummaryOptions& options);

std::vector<int> ranks_at_breakpoints(const runs::Run& run);

// Says in plain words why the run waits or has ended. The result is empty if its state says all there is.
std::string explain_state(const runs::Run& run);

// The fields that `ls` and `status` share.
Json summary_json(const Summary& summary);

}  // namespace run::view
