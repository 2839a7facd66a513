#pragma once

#include "metrics/sample.hpp"
#include "store/run_folder.hpp"

namespace run::metrics {

// Returns all numbers in metrics.jsonl, with each step once and in order. If a step was logged again, the
// later value wins. Steps that a restart or a roll-back has undone are left out.
std::vector<Row> read_rows(const store::RunFolder& folder);

}  // namespace run::metrics
