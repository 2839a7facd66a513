#pragma once

#include <torch/nn/module.h>

#include "recipes/layers.hpp"
#include "run/trainer.hpp"

namespace run::recipes {

struct ClassifierShape {
  int64_t colours;
  int64_t height;
  int64_t width;
  int64_t classes;
  int64_t channels;
  int64_t hidden;
  double dropout;
};

// Two stages of 3x3 convolution, batch normalisation, ReLU and 2x2 pooling, and then two linear layers.
class Classifier : public torch::nn::Module {
 public:
  Classifier(const ClassifierShape& shape, const Group& group);

  // Maps [batch, colours, height, width] images to [batch, classes] logits.
  at::Tensor forward(at::Tensor x);

 private:
  struct Stage {
    at::Tensor kernel;
    SyncBatchNorm norm;
  };

  Affine add_linear(const std::string& name, int64_t inputs, int64_t outputs);

  double dropout_;
  std::vector<Stage> stages_;
  Affine hidden_;
  Affine output_;
};

}  // namespace run::recipes
