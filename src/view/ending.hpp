#pragma once

#include <string>

#include "runs/status_query.hpp"
#include "store/sweep.hpp"

namespace run::view {

// The fault's lines of log, indented, each after a line break.
std::string quoted_log(const Fault& fault);

// "its newest checkpoint is ...", or why it has none.
std::string describe_checkpoint(const store::RunFolder& folder);

// Says how the run's newest attempt ended, and returns 0 if it completed and 1 if not. `otherwise` is the
// cause to give if the run's events hold none; `shown_rank` is one whose output the user has just seen.
int report_ending(const store::RunFolder& folder, const std::string& otherwise,
                  std::optional<int> shown_rank);

// The same for points of a sweep that have all ended.
int report_sweep_ending(const store::Sweep& sweep, const std::vector<runs::Run>& points);

}  // namespace run::view
