#pragma once

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/json.hpp"
#include "store/run_folder.hpp"

// Reads the lines of metrics.jsonl from the last to the first.
namespace run::metrics {

constexpr off_t kMetricsTail = 8192;
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

inline size_t last_newline(std::string_view text) {
  const void* found = memrchr(text.data(), '\n', text.size());
  return found != nullptr ? static_cast<size_t>(static_cast<const char*>(found) - text.data())
                          : std::string_view::npos;
}

class MetricsFile {
 public:
  explicit MetricsFile(const store::RunFolder& folder)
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

// The fields of one line, which are valid until the next line is read.
class MetricsLine {
 public:
  // Returns false if the text is not a JSON object. In metrics, null stands for a number that is not finite.
  bool read(std::string_view text) { return parse_number_fields(text_ = text, fields_); }

  const std::vector<NumberField>& fields() const { return fields_; }

  std::optional<double> number(std::string_view name) const {
    const auto found = std::ranges::find(fields_, name, &NumberField::name);
    const double value = found != fields_.end() ? found->value.value_or(kNotANumber) : kNotANumber;
    return std::abs(value) < 0x1p62 ? std::optional(value) : std::nullopt;
  }

 private:
  std::string text_;
  std::vector<NumberField> fields_;
};

// Takes the lines from the last to the first, and recognises those whose steps a later attempt has repeated
// or undone. A line of step 0 undoes nothing, since programs log one at every start, also when they resume.
class Rewinds {
 public:
  bool have_undone(const MetricsLine& line) {
    const auto attempt = line.number("attempt");
    if (std::exchange(attempt_, attempt) != attempt) limit_ = lowest_;
    const auto step = line.number("step");
    if (step > 0) lowest_ = std::min(lowest_, step.value_or(lowest_));
    return step > limit_;
  }

 private:
  std::optional<double> attempt_;
  double lowest_ = HUGE_VAL;
  double limit_ = HUGE_VAL;
};

}  // namespace run::metrics
