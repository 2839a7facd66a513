#include <ranges>

#include "metrics/evaluations.hpp"
#include "metrics/lines.hpp"
#include "metrics/readers.hpp"

namespace run::metrics {
namespace {

// Takes a metric's values from the last to the first, and groups them into ranges of steps that widen as more
// values come.
class CurveMaker {
 public:
  CurveMaker(std::string_view name, double last, size_t limit)
      : curve_{.name = std::string(name), .last = last}, limit_(std::max<size_t>(limit, 2)) {}

  const std::string& name() const { return curve_.name; }

  void add(int64_t step, double value) {
    if (step >= lowest_step_) return;
    lowest_step_ = step;
    if (std::isnan(value)) {
      ++curve_.not_finite;
      return;
    }
    if (sums_.empty()) curve_.last_step = step;
    curve_.first_step = step;
    merge({step >> shift_, 1, {static_cast<double>(step), value, value, value}});
    while (sums_.size() > limit_) {
      ++shift_;
      for (const Sum& sum : std::exchange(sums_, {})) merge({sum.range >> 1, sum.count, sum.total});
    }
  }

  Curve finish() {
    for (const auto& [range, count, total] : sums_ | std::views::reverse)
      curve_.points.push_back({total.step / count, total.value / count, total.low, total.high});
    return std::move(curve_);
  }

 private:
  struct Sum {
    int64_t range;
    double count;
    CurvePoint total;
  };

  void merge(const Sum& more) {
    if (sums_.empty() || sums_.back().range != more.range) return sums_.push_back(more);
    CurvePoint& total = sums_.back().total;
    sums_.back().count += more.count;
    total = {total.step + more.total.step, total.value + more.total.value,
             std::min(total.low, more.total.low), std::max(total.high, more.total.high)};
  }

  Curve curve_;
  size_t limit_;
  int64_t lowest_step_ = INT64_MAX;
  int shift_ = 0;
  std::vector<Sum> sums_;
};

using FilePart = std::pair<off_t, off_t>;  // its begin and its end

// The parts must be in order from the last to the first.
Curves curves_in(const store::RunFolder& folder, const MetricsFile& file, const std::vector<FilePart>& parts,
                 size_t points) {
  constexpr size_t kMostCurves = 64;
  MetricsLine line;
  Rewinds rewinds;
  std::vector<CurveMaker> makers;
  Curves result;
  const auto add = [&](std::string_view name, int64_t step, double value) {
    auto maker = std::ranges::find(makers, name, &CurveMaker::name);
    if (maker == makers.end()) {
      if (makers.size() == kMostCurves) return;
      maker = makers.emplace(maker, name, value, points);
    }
    maker->add(step, value);
  };
  const auto take_line = [&](std::string_view text) {
    const auto step = line.read(text) ? line.number("step") : std::nullopt;
    if (!step) return true;
    const auto attempt = line.number("attempt");
    const auto time = line.number("time");
    if (attempt && time && std::abs(*attempt) < INT32_MAX)
      result.first_times[static_cast<int>(*attempt)] = *time;
    if (rewinds.have_undone(line)) return true;
    for (const auto& [name, value] : line.fields()) {
      if (value && !is_reserved(name)) add(name, static_cast<int64_t>(*step), *value);
    }
    return true;
  };
  for (const auto& [begin, end] : parts) file.backwards(begin, end, take_line);
  const std::vector<Row> evaluated = read_results(folder);
  for (const Row& row : evaluated | std::views::reverse) {
    for (const auto& [name, value] : row.values) add(name, row.step, value);
  }
  for (CurveMaker& maker : makers) result.curves.push_back(maker.finish());
  return result;
}

}  // namespace

Curves read_curves(const store::RunFolder& folder, size_t points) {
  const MetricsFile file(folder);
  return curves_in(folder, file, {FilePart(0, file.size())}, points);
}

Curves sample_curves(const store::RunFolder& folder, size_t points) {
  constexpr off_t kSamples = 128;
  const MetricsFile file(folder);
  if (file.size() <= kSamples * kMetricsTail) return read_curves(folder, points);
  std::vector<FilePart> parts;
  for (off_t sample = kSamples - 1; sample >= 0; --sample) {
    const off_t begin = (file.size() - kMetricsTail) * sample / (kSamples - 1);
    parts.emplace_back(begin, begin + kMetricsTail);
  }
  return curves_in(folder, file, parts, points);
}

}  // namespace run::metrics
