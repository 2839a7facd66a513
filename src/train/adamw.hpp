#pragma once

#include <vector>

#include "train/tensors.hpp"

namespace run::train {

// AdamW, in LibTorch's fused kernel. Only matrices decay: biases and gains have one dimension.
class AdamW {
 public:
  struct Options {
    double beta1;
    double beta2;
    double weight_decay;
  };

  AdamW(const NamedTensors& parameters, Options options);

  // `step` counts from 1.
  void update(int64_t step, double rate);

  // "NAME.exp_avg" and "NAME.exp_avg_sq" for each parameter.
  const NamedTensors& state() const { return state_; }

 private:
  // Parameters that one call of the kernel can take together.
  struct Batch {
    at::ScalarType type;
    bool decays;
    std::vector<at::Tensor> parameters;
    std::vector<at::Tensor> averages;
    std::vector<at::Tensor> squares;
  };

  Options options_;
  std::vector<Batch> batches_;
  NamedTensors state_;
};

}  // namespace run::train
