#include "store/metrics.hpp"

#include <fcntl.h>

#include <algorithm>

#include <cmath>
#include <cstring>
#include <limits>
#include <ranges>

#include "store/flat_json.hpp"
#include "store/json_log.hpp"

namespace run::store {
namespace {

constexpr off_t kMetricsTail = 8192;
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

size_t last_newline(std::string_view text) {
  const void* found = memrchr(text.data(), '\n', text.size());
  return found != nullptr ? static_cast<size_t>(static_cast<const char*>(found) - text.data())
                          : std::string_view::npos;
}

class MetricsFile {
 public:
  explicit MetricsFile(const RunFolder& folder)
      : file_(open(folder.metrics().c_str(), O_RDONLY | O_CLOEXEC)), size_(file_ ? size_of(file_) : 0) {}

  off_t size() const { return size_; }

  // Calls `visit` with each whole line between the offsets, the last first, until it returns false.
  template <typename Visit>
  void backwards(off_t begin, off_t end, const Visit& visit) const {
    constexpr off_t kLongestLine = off_t{1} << 20;
    begin = std::max<off_t>(begin, 0);
    std::string text;
    for (off_t piece = kMetricsTail; end > begin; piece = std::min(2 * piece, kLongestLine)) {
      const off_t start = std::max(begin, end - piece);
      text.resize(static_cast<size_t>(end - start));
      std::string_view rest(text.data(), read_at(file_, start, text.data(), text.size()));
      for (size_t at = last_newline(rest); at != std::string_view::npos; at = last_newline(rest)) {
        if (!visit(rest.substr(at + 1))) return;
        rest = rest.substr(0, at);
      }
      if (start == 0) visit(rest);
      if (start == begin) return;
      end = std::ssize(rest) == kLongestLine ? start : start + std::ssize(rest);
    }
  }

 private:
  Fd file_;
  off_t size_;
};

// One line's fields. They last until the next line is read.
class MetricsLine {
 public:
  struct Field {
    std::string_view name;
    std::optional<double> value;  // null, which stands for a number that was not finite, is NaN
  };

  // False if the text is not a JSON object.
  bool read(std::string_view text) {
    fields_.clear();
    const auto add = [&](std::string_view name, const FlatValue& value) {
      fields_.push_back({name, number_in(value)});
    };
    if (scan_flat_json(text, add)) return true;
    fields_.clear();
    json_ = parse_line(text);
    if (json_.is_null()) return false;
    for (auto item = json_.cbegin(); item != json_.cend(); ++item) {
      fields_.push_back({item.key(), item->is_null() ? std::optional(kNotANumber) : std::nullopt});
      if (item->is_number()) fields_.back().value = item->get<double>();
    }
    return true;
  }

  const std::vector<Field>& fields() const { return fields_; }

  std::optional<double> number(std::string_view name) const {
    const auto found = std::ranges::find(fields_, name, &Field::name);
    const double value = found != fields_.end() ? found->value.value_or(kNotANumber) : kNotANumber;
    return std::abs(value) < 0x1p62 ? std::optional(value) : std::nullopt;
  }

 private:
  static std::optional<double> number_in(const FlatValue& value) {
    if (const auto* number = std::get_if<double>(&value)) return *number;
    if (const auto* whole = std::get_if<int64_t>(&value)) return static_cast<double>(*whole);
    return std::holds_alternative<std::nullptr_t>(value) ? std::optional(kNotANumber) : std::nullopt;
  }

  std::vector<Field> fields_;
  Json json_;
};

// Is shown lines, the last first, and tells those of steps that a later attempt went back on.
class Rewinds {
 public:
  bool have_undone(const MetricsLine& line) {
    const auto attempt = line.number("attempt");
    if (std::exchange(attempt_, attempt) != attempt) limit_ = lowest_;
    const auto step = line.number("step");
    lowest_ = std::min(lowest_, step.value_or(lowest_));
    return step > limit_;
  }

 private:
  std::optional<double> attempt_;
  double lowest_ = HUGE_VAL;
  double limit_ = HUGE_VAL;
};

// Takes a metric's values, the last first, and keeps them in stretches of steps that widen as more come.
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
      for (const Sum& sum : std::exchange(sums_, {})) merge({sum.stretch >> 1, sum.count, sum.total});
    }
  }

  Curve finish() {
    for (const auto& [stretch, count, total] : sums_ | std::views::reverse)
      curve_.points.push_back({total.step / count, total.value / count, total.low, total.high});
    return std::move(curve_);
  }

 private:
  struct Sum {
    int64_t stretch;
    double count;
    CurvePoint total;
  };

  void merge(const Sum& more) {
    if (sums_.empty() || sums_.back().stretch != more.stretch) return sums_.push_back(more);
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

class CurveReader {
 public:
  explicit CurveReader(size_t points) : points_(points) {}

  void read(const MetricsFile& file, off_t begin, off_t end) {
    file.backwards(begin, end, [&](std::string_view text) {
      if (line_.read(text)) take_line();
      return true;
    });
  }

  Curves finish() {
    for (CurveMaker& maker : makers_) result_.curves.push_back(maker.finish());
    return std::move(result_);
  }

 private:
  void take_line() {
    constexpr size_t kMostCurves = 64;
    const auto step = line_.number("step");
    if (!step) return;
    const auto attempt = line_.number("attempt");
    const auto time = line_.number("time");
    if (attempt && time && std::abs(*attempt) < INT32_MAX)
      result_.first_times[static_cast<int>(*attempt)] = *time;
    if (rewinds_.have_undone(line_)) return;
    for (const auto& [name, value] : line_.fields()) {
      if (!value || name == "step" || name == "time" || name == "attempt") continue;
      auto maker = std::ranges::find(makers_, name, &CurveMaker::name);
      if (maker == makers_.end()) {
        if (makers_.size() == kMostCurves) continue;
        maker = makers_.emplace(maker, name, *value, points_);
      }
      maker->add(static_cast<int64_t>(*step), *value);
    }
  }

  size_t points_;
  MetricsLine line_;
  Rewinds rewinds_;
  std::vector<CurveMaker> makers_;
  Curves result_;
};

}  // namespace

Json latest_metrics(const RunFolder& folder, const Strings& wanted, off_t reach, bool all_recent) {
  const MetricsFile file(folder);
  MetricsLine line;
  Rewinds rewinds;
  Strings seen;
  Strings missing = wanted;
  std::vector<Json> newest_first;
  off_t depth = 0;
  file.backwards(file.size() - reach, file.size(), [&](std::string_view text) {
    const bool recent = seen.empty() || (all_recent && depth + std::ssize(text) < kMetricsTail);
    depth += std::ssize(text) + 1;
    const bool of_use =
        recent || std::ranges::any_of(missing, [&](const std::string& name) { return contains(text, name); });
    const auto is_news = [&](const MetricsLine::Field& field) {
      return recent ? !has(seen, field.name) : has(missing, field.name);
    };
    if (of_use && line.read(text) && !rewinds.have_undone(line) &&
        std::ranges::any_of(line.fields(), is_news)) {
      newest_first.push_back(parse_line(text));
      for (const MetricsLine::Field& field : line.fields()) {
        seen.emplace_back(field.name);
        std::erase(missing, field.name);
      }
    }
    return recent || !missing.empty();
  });
  Json metrics = Json::object();
  for (Json& values : newest_first | std::views::reverse) {
    if (metrics.empty()) {
      metrics = std::move(values);
    } else {
      metrics.update(values);
    }
  }
  return metrics;
}

Curves read_curves(const RunFolder& folder, size_t points) {
  const MetricsFile file(folder);
  CurveReader reader(points);
  reader.read(file, 0, file.size());
  return reader.finish();
}

Curves sample_curves(const RunFolder& folder, size_t points) {
  constexpr off_t kSamples = 128;
  const MetricsFile file(folder);
  if (file.size() <= kSamples * kMetricsTail) return read_curves(folder, points);
  CurveReader reader(points);
  for (off_t sample = kSamples - 1; sample >= 0; --sample) {
    const off_t begin = (file.size() - kMetricsTail) * sample / (kSamples - 1);
    reader.read(file, begin, begin + kMetricsTail);
  }
  return reader.finish();
}

std::optional<double> steps_per_second(const RunFolder& folder) {
  struct Moment {
    double step;
    double time;
    std::optional<double> attempt;
  };
  const MetricsFile file(folder);
  MetricsLine line;
  std::vector<Moment> moments;
  file.backwards(file.size() - 8 * kMetricsTail, file.size(), [&](std::string_view text) {
    if (!line.read(text)) return true;
    const auto step = line.number("step");
    const auto time = line.number("time");
    if (!moments.empty() && line.number("attempt") != moments.front().attempt) return false;
    if (step && time && (moments.empty() || *step < moments.back().step))
      moments.push_back({*step, *time, line.number("attempt")});
    return true;
  });
  if (moments.size() < 2 || moments.front().time <= moments.back().time) return std::nullopt;
  return (moments.front().step - moments.back().step) / (moments.front().time - moments.back().time);
}

}  // namespace run::store
