#pragma once

#include <torch/nn/module.h>

#include <string>
#include <vector>

#include "run/group.hpp"
#include "store/safetensors.hpp"

// Named tensors: a model's, and those of a safetensors file.
namespace run::train {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
  Strings aliases;  // the other names of a tied parameter
};
using NamedTensors = std::vector<NamedTensor>;

// A tied tensor is listed once, under its first name.
NamedTensors buffers_of(const torch::nn::Module& model);
NamedTensors state_of(const torch::nn::Module& model);  // parameters and buffers

// Gives all ranks rank 0's values, in a few broadcasts.
void broadcast_all(const Group& group, const NamedTensors& tensors);

// Returns a tensor's bytes in the order in which a file stores them. For a contiguous tensor that is a view.
at::Tensor bytes_of(const at::Tensor& tensor);

store::SafetensorsLayout layout_of(const NamedTensors& tensors, const store::Metadata& metadata);

// Throws if LibTorch has no such type.
at::ScalarType type_in(const store::SafetensorsReader& file, const std::string& name);

// The tensor must have the shape that the file has. The type is converted.
void read_into(const store::SafetensorsReader& file, const std::string& name, const at::Tensor& tensor);

}  // namespace run::train
