#include "metrics/sample_merger.hpp"

#include <cmath>

namespace run::metrics {
namespace {

bool has_value(const Values& values, const std::string& name, double value) {
  return std::ranges::any_of(values, [&](const auto& one) {
    return one.first == name && (one.second == value || (std::isnan(one.second) && std::isnan(value)));
  });
}

}  // namespace

Update SampleMerger::add(const std::vector<Sample>& samples) {
  Update update;
  for (const Sample& sample : samples) {
    if (sample.last_step) progress_.last_step = sample.last_step;
    if (sample.step && sample.step != current_step_) {
      current_step_ = sample.step;
      current_values_.clear();
      if (!progress_.first_step) progress_.first_step = sample.step;
      progress_.step = std::max(progress_.step, sample.step);
      update.advanced = true;
    }
    for (const auto& [name, value] : sample.values) set_value(waiting_, name, value);
    if (!current_step_) continue;
    const int64_t step = *current_step_;
    for (const auto& [name, value] : std::exchange(waiting_, {})) {
      if (has_value(current_values_, name, value)) continue;
      set_value(current_values_, name, value);
      if (update.rows.empty() || update.rows.back().step != step) update.rows.push_back({step, sample.time});
      set_value(update.rows.back().values, name, value);
      update.advanced = true;
    }
  }
  update.progress = progress_;
  return update;
}

}  // namespace run::metrics
