#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "metrics/sample.hpp"
#include "store/run_folder.hpp"

// Reads metrics.jsonl, which may have millions of lines. Incomplete lines are skipped. Where a restart has
// repeated steps, the later lines win. The results of the run's evaluations count as logged at their steps.
namespace run::metrics {

// Returns the latest value of each metric in the last few thousand bytes of the file or, if not all metrics
// are asked for, in its last line. The `wanted` metrics are searched for up to `reach` bytes back.
Json latest_metrics(const store::RunFolder& folder, const Strings& wanted, off_t reach,
                    bool all_recent = true);

// The names of the fields in the last megabytes of metrics.jsonl, without those of evaluations.
Strings logged_names(const store::RunFolder& folder);

// Returns all numbers in metrics.jsonl, with each step once and in order. If a step was logged again, the
// later value wins. Steps that a restart or a roll-back has undone are left out.
std::vector<Row> read_rows(const store::RunFolder& folder);

// The values that were logged in a range of steps.
struct CurvePoint {
  double step = 0;  // the mean of their steps
  double value = 0;
  double low = 0;
  double high = 0;
};

struct Curve {
  std::string name;
  std::vector<CurvePoint> points;  // by step
  int64_t first_step = 0;
  int64_t last_step = 0;
  double last = 0;         // NaN if it was not finite
  int64_t not_finite = 0;  // values that the points leave out
};

struct Curves {
  std::vector<Curve> curves;          // at most 64, in the order found from the end of the file
  std::map<int, double> first_times;  // the time of each attempt's first line
};

// Reads every line. No curve has more than `points`.
Curves read_curves(const store::RunFolder& folder, size_t points);

// Reads only samples of a large file.
Curves sample_curves(const store::RunFolder& folder, size_t points);

// Measures the rate over the last lines of the newest attempt.
std::optional<double> steps_per_second(const store::RunFolder& folder);

}  // namespace run::metrics
