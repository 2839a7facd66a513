#pragma once

#include <algorithm>
#include <vector>

#include "store/sweep.hpp"

// The rules of asynchronous successive halving (ASHA). A rung is a step at which points are compared.
namespace run::search {

inline int64_t step_of_rung(const store::EarlyStop& rule, int rung) {
  int64_t step = rule.first_step;
  for (int i = 0; i < rung; ++i) {
    if (__builtin_mul_overflow(step, rule.keep_one_in, &step)) return INT64_MAX;
  }
  return step;
}

// How a point compares with those that have reached a rung before it.
struct Comparison {
  int64_t place = 1;  // among all of them; equal values share the better place
  int64_t points = 1;
  int64_t places_kept = 1;

  bool goes_on() const { return place <= places_kept; }
};

// The best point so far always goes on, since no point waits for others to arrive.
inline Comparison compare(double value, const std::vector<double>& others, const store::EarlyStop& rule,
                          bool higher_is_better) {
  const int64_t better = std::ranges::count_if(
      others, [&](double other) { return higher_is_better ? other > value : other < value; });
  const int64_t points = std::ssize(others) + 1;
  return {better + 1, points, std::max<int64_t>(1, points / rule.keep_one_in)};
}

}  // namespace run::search
