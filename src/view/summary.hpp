#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runs/status_query.hpp"

namespace run::view {

// What a list shows of a run. It takes two small reads, however long the run has been.
struct Summary {
  const runs::Run* run = nullptr;
  std::string label;
  Json metrics;  // the latest
  Json params;   // the values of the keys that were asked for
  std::optional<int64_t> step;
  std::optional<int64_t> last_step;  // that it is to reach
  std::optional<double> progress;    // from 0 to 1

  store::State state() const { return run->status.state; }
  // NaN for one that was logged, but was not finite.
  std::optional<double> metric(const std::string& name) const;
};

struct Interest {
  Strings keys;
  std::string metric;       // looked for however long ago it was logged
  bool validation = false;  // without a metric, val_loss is looked for too, which takes longer
  bool all_metrics = true;  // or else only those, and the last line's
};

// They point into `runs`.
std::vector<Summary> summarise(const std::vector<runs::Run>& runs, const Interest& interest);

struct Ranking {
  std::string metric;
  bool higher_is_better = false;
};

// Best first; those without a finite value keep their order, at the end. `metric` and `goal` are as in
// [sweep].
Ranking rank(std::vector<Summary>& runs, const std::string& metric, const std::string& goal);

// Why it waits or has ended, in plain words; empty if there is nothing to add to its state.
std::string explain_state(const runs::Run& run);

// The fields that `ls` and `status` share.
Json summary_json(const Summary& summary);

}  // namespace run::view
