#pragma once

#include <map>
#include <string>

#include "run/session.hpp"

namespace run::train {

// Averages metrics over the samples of all ranks. A rank may lack some of the metrics.
class MetricAverages {
 public:
  explicit MetricAverages(Group world) : world_(std::move(world)) {}

  // It does not wait for the device.
  void add(const std::string& name, const at::Tensor& mean, int64_t samples);
  void clear() { sums_.clear(); }

  // All ranks call it.
  Metrics means();

 private:
  struct Sum {
    at::Tensor total;
    int64_t samples = 0;
  };

  Group world_;
  std::map<std::string, Sum> sums_;
  std::map<std::string, int64_t> rows_;  // for the names that all ranks know of
};

}  // namespace run::train
