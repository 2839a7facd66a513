#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "store/run_folder.hpp"

// Reading metrics.jsonl, which may have millions of lines. Torn lines are passed over, and where a restart
// has repeated steps, the later lines hold.
namespace run::metrics {

// The latest value of each metric in the file's last few thousand bytes, or else only in its last line. The
// `wanted` ones are looked for as far back as `reach`.
Json latest_metrics(const store::RunFolder& folder, const Strings& wanted, off_t reach,
                    bool all_recent = true);

// The values that were logged in a stretch of steps.
struct CurvePoint {
  double step = 0;  // their mean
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
  std::vector<Curve> curves;          // of the first 64 metrics that are met, from the end
  std::map<int, double> first_times;  // of each attempt's first line
};

// Reads every line. No curve has more than `points`.
Curves read_curves(const store::RunFolder& folder, size_t points);

// Reads only samples of a large file.
Curves sample_curves(const store::RunFolder& folder, size_t points);

// Over the newest attempt's last lines.
std::optional<double> steps_per_second(const store::RunFolder& folder);

}  // namespace run::metrics
