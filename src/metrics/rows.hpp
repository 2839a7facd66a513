#pragma once

#include "metrics/sample.hpp"
#include "store/run_folder.hpp"

namespace run::metrics {

// All numbers of metrics.jsonl, with each step once and in order. Where a step was logged again the later
// value holds, and steps that a restart or a roll-back has undone are left out.
std::vector<Row> read_rows(const store::RunFolder& folder);

}  // namespace run::metrics
