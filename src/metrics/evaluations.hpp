#pragma once

#include "metrics/sample.hpp"
#include "store/evaluations.hpp"

// The results of a run's evaluations. They are not in its metrics.jsonl, which has one writer, so the readers
// add them.
namespace run::metrics {

// Stores the latest value of each metric that `evaluator` has logged. A metric that the evaluated run logs
// too gets the prefix eval_, so that the two curves stay apart.
void write_results(const store::Evaluation& evaluation, const store::RunFolder& evaluated,
                   const store::RunFolder& evaluator);

// Returns a row for each evaluated step, in order, without those that a roll-back has undone. With
// `only_newest`, it reads no more than it needs for the last row.
std::vector<Row> read_results(const store::RunFolder& folder, bool only_newest = false);

}  // namespace run::metrics
