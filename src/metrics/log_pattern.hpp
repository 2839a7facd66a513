#pragma once

#include "metrics/sample.hpp"

namespace run::metrics {

// One item of metrics.from_log, such as "iter {step}: loss {loss}".
//
// {name} is a number, and {} skips a word. {{ and }} are plain braces. A space stands for any run of spaces.
class LogPattern {
 public:
  // Throws an Error that says what is wrong with the text.
  explicit LogPattern(std::string_view text);

  bool has_step() const;

  // Returns the numbers of the first match, which may be anywhere in the line.
  std::optional<Sample> match(std::string_view line) const;

 private:
  struct Field {
    std::string name;   // empty for {}
    std::string after;  // the plain text up to the next field
  };

  void add_field(std::string_view name);
  std::optional<Sample> match_start(std::string_view text) const;

  std::string before_;  // the plain text up to the first field
  std::vector<Field> fields_;
};

}  // namespace run::metrics
