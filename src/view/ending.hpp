#pragma once

#include <string>

#include "runs/status_query.hpp"
#include "store/sweep.hpp"

namespace run::view {

// Returns the fault's log lines, each indented and preceded by a line break.
std::string quoted_log(const Fault& fault);

// Returns "its newest checkpoint is ...", or says why the run has none.
std::string describe_checkpoint(const store::RunFolder& folder);

// Prints how the run's newest attempt ended, and returns 0 if it completed or was pruned, and 1 if not.
// `otherwise` is the cause to print if the run's events hold none. `shown_rank` is a rank whose output the
// user has just seen.
int report_ending(const store::RunFolder& folder, const std::string& otherwise,
                  std::optional<int> shown_rank);

// Does the same for the points of a sweep, which have all ended.
int report_sweep_ending(const store::Sweep& sweep, const runs::Runs& points);

}  // namespace run::view
