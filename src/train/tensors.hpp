#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "store/safetensors.hpp"

namespace run::train {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;

void save_tensors(const fs::path& path, const NamedTensors& tensors, const store::Metadata& metadata);

// Fills the tensors from the file, which must hold just these, with the same types and shapes.
void load_tensors(const store::SafetensorsReader& file, const NamedTensors& tensors);

}  // namespace run::train
