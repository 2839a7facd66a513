#include "recipes/classifier.hpp"

#include <cmath>

namespace run::recipes {
namespace {

// Initialises a layer as PyTorch does.
at::Tensor uniform(at::IntArrayRef shape, int64_t inputs) {
  const double bound = 1 / std::sqrt(static_cast<double>(inputs));
  return at::empty(shape).uniform_(-bound, bound);
}

}  // namespace

Classifier::Classifier(const ClassifierShape& shape, const Group& group) : dropout_(shape.dropout) {
  int64_t inputs = shape.colours;
  for (const int64_t stage : {1, 2}) {
    const int64_t outputs = stage * shape.channels;
    const auto convolution =
        register_module("conv" + std::to_string(stage), std::make_shared<Module>("Convolution"));
    stages_.push_back(
        {convolution->register_parameter("weight", uniform({outputs, inputs, 3, 3}, 9 * inputs)),
         SyncBatchNorm(register_module("norm" + std::to_string(stage), SyncBatchNorm(group, outputs)))});
    inputs = outputs;
  }
  hidden_ = add_linear("hidden", inputs * (shape.height / 4) * (shape.width / 4), shape.hidden);
  output_ = add_linear("output", shape.hidden, shape.classes);
}

Affine Classifier::add_linear(const std::string& name, int64_t inputs, int64_t outputs) {
  const auto layer = register_module(name, std::make_shared<Module>("Linear"));
  return {layer->register_parameter("weight", uniform({outputs, inputs}, inputs)),
          layer->register_parameter("bias", uniform({outputs}, inputs))};
}

at::Tensor Classifier::forward(at::Tensor x) {
  for (Stage& stage : stages_) {
    // With the channels last, pooling is several times faster on CPUs.
    x = at::conv2d(x, stage.kernel, {}, /*stride=*/1, /*padding=*/1)
            .contiguous(at::MemoryFormat::ChannelsLast);
    x = at::max_pool2d(stage.norm(x), 2).relu();
  }
  x = at::linear(x.flatten(1), hidden_.weight, hidden_.bias).relu();
  return at::linear(at::dropout(x, dropout_, is_training()), output_.weight, output_.bias);
}

}  // namespace run::recipes
