#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace run::metrics {

// Named numbers, in the order in which they were logged.
using Values = std::vector<std::pair<std::string, double>>;

// A step must be at least 0, and less than this.
constexpr int64_t kStepLimit = int64_t{1} << 62;

// Every line of metrics.jsonl has these fields, so no metric can have their names.
inline bool is_reserved(std::string_view name) {
  return name == "step" || name == "time" || name == "attempt";
}

inline void set_value(Values& values, const std::string& name, double value) {
  const auto found = std::ranges::find(values, name, &Values::value_type::first);
  if (found == values.end()) {
    values.emplace_back(name, value);
  } else {
    found->second = value;
  }
}

// What one line of a program's log, or one of its TensorBoard events, says.
struct Sample {
  std::optional<int64_t> step;
  std::optional<int64_t> last_step;  // the step at which training will end
  double time = 0;
  Values values;
};

// The metrics of one step.
struct Row {
  int64_t step = 0;
  double time = 0;
  Values values;
};

}  // namespace run::metrics
