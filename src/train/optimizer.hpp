#pragma once

#include <vector>

#include "config/training.hpp"
#include "run/session.hpp"
#include "train/schedule.hpp"
#include "train/tensors.hpp"

namespace run::train {

// AdamW or SGD for each parameter group.
class Optimizer {
 public:
  // Rejects a parameter that two groups match, and a pattern that matches none.
  Optimizer(const NamedTensors& parameters, const config::Config& config);

  // Steps count from 1. A parameter without a gradient is left alone.
  void update(int64_t step, int64_t last_step);

  // Returns the learning rates as "lr", and as "lr_NAME" for each named group.
  Metrics rates(int64_t step, int64_t last_step) const;
  // Returns a line for each group that has parameters.
  Strings describe() const;

  // The state of each parameter, under PyTorch's names: NAME.exp_avg and NAME.exp_avg_sq, or
  // NAME.momentum_buffer.
  const NamedTensors& moments() const { return moments_; }
  const NamedTensors& step_counts() const { return step_counts_; }  // NAME.step, for AdamW

 private:
  struct Slot {
    at::Tensor parameter;
    std::vector<at::Tensor> state;
  };
  struct Rule {
    config::ParameterGroup group;
    Schedule schedule;
    // One kernel call updates all parameters that have the same type and the same choice of weight decay.
    std::map<std::pair<at::ScalarType, bool>, std::vector<Slot>> batches;
  };

  void add(Rule& rule, const NamedTensor& parameter);
  static void update(const config::Config& settings, const std::vector<Slot>& slots, double rate,
                     bool decays);

  std::vector<Rule> rules_;
  NamedTensors moments_;
  NamedTensors step_counts_;
};

}  // namespace run::train
