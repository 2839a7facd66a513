#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"

// Puts the points of a sweep in order, and sums them up by group and by setting.
namespace run::search {

struct Result {
  std::optional<double> score;  // nothing if it has not logged the metric, and NaN if that was not finite
  bool is_pruned = false;
  Json settings = Json::object();  // its values of the swept keys
};

// The points that differ only in the key of sweep.average_over.
struct Group {
  Json settings;
  std::vector<size_t> members;   // indices of the results, best first
  int64_t scored = 0;            // the members with a finite score
  int64_t pruned = 0;            // those that were pruned, or whose score is not finite
  std::optional<double> mean;    // of the finite scores
  std::optional<double> spread;  // their sample standard deviation, if there are several
};

struct Order {
  std::vector<size_t> results;  // indices, best first
  std::vector<Group> groups;    // best first; none without `average_over`
};

// A pruned point comes after those that went on, since its score is from an earlier step, and a point without
// a finite score comes last. With `average_over`, the points are in the order of their groups.
Order rank(const std::vector<Result>& results, bool higher_is_better, const std::string& average_over);

// The points that share one value of a key, or one range of its values.
struct Slice {
  Json lowest;
  Json highest;  // the same as `lowest`, unless it is a range
  int64_t points = 0;
  int64_t pruned = 0;
  std::optional<double> best;
};

// Returns a slice for each value of the key. If it has many numbers as values, as after random draws, each
// slice is a range with about the same number of them.
std::vector<Slice> slice_by(const std::vector<Result>& results, const std::string& key,
                            bool higher_is_better);

}  // namespace run::search
