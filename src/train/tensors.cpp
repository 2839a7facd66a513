#include "train/tensors.hpp"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"

namespace run::train {
namespace {

store::TensorInfo info_of(const NamedTensor& named) {
  static const std::map<at::ScalarType, const char*> kNames{
      {at::kDouble, "F64"}, {at::kFloat, "F32"}, {at::kHalf, "F16"},  {at::kBFloat16, "BF16"},
      {at::kLong, "I64"},   {at::kInt, "I32"},   {at::kShort, "I16"}, {at::kChar, "I8"},
      {at::kByte, "U8"},    {at::kBool, "BOOL"}};
  const auto found = kNames.find(named.tensor.scalar_type());
  if (found == kNames.end()) throw Error("a checkpoint cannot hold the type of " + named.name);
  return {found->second, named.tensor.sizes().vec()};
}

std::string describe(const store::TensorInfo& info) { return fmt::format("{} {}", info.dtype, info.shape); }

}  // namespace

void save_tensors(const fs::path& path, const NamedTensors& tensors, const store::Metadata& metadata) {
  std::vector<at::Tensor> on_host;
  std::vector<store::TensorBytes> entries;
  on_host.reserve(tensors.size());
  for (const NamedTensor& named : tensors) {
    const at::Tensor& dense = on_host.emplace_back(named.tensor.detach().cpu().contiguous());
    entries.push_back(
        {named.name, info_of(named), {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()}});
  }
  store::write_safetensors(path, std::move(entries), metadata);
}

void load_tensors(const store::SafetensorsReader& file, const NamedTensors& tensors) {
  constexpr const char* kHint = "the model has changed since it was saved; submit a new run";
  for (const NamedTensor& named : tensors) {
    const auto found = file.tensors().find(named.name);
    if (found == file.tensors().end()) throw Error("the checkpoint has no " + named.name, kHint);
    if (found->second != info_of(named)) {
      throw Error(fmt::format("{} is {} in the checkpoint, but {} in the model", named.name,
                              describe(found->second), describe(info_of(named))),
                  kHint);
    }
    const at::Tensor buffer = at::empty(named.tensor.sizes(), named.tensor.scalar_type());
    file.read(named.name, {static_cast<char*>(buffer.data_ptr()), buffer.nbytes()});
    named.tensor.detach().copy_(buffer);
  }
  if (file.tensors().size() == tensors.size()) return;
  for (const auto& [name, info] : file.tensors()) {
    if (std::ranges::find(tensors, name, &NamedTensor::name) == tensors.end())
      throw Error("the model has no " + name, kHint);
  }
}

}  // namespace run::train
