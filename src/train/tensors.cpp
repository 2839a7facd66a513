#include "train/tensors.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "store/safetensors_header.hpp"

namespace run::train {
namespace {

using Type = std::pair<at::ScalarType, std::string_view>;
constexpr auto kTypes = std::to_array<Type>({{at::kDouble, "F64"},
                                             {at::kFloat, "F32"},
                                             {at::kHalf, "F16"},
                                             {at::kBFloat16, "BF16"},
                                             {at::kLong, "I64"},
                                             {at::kInt, "I32"},
                                             {at::kShort, "I16"},
                                             {at::kChar, "I8"},
                                             {at::kUInt64, "U64"},
                                             {at::kUInt32, "U32"},
                                             {at::kUInt16, "U16"},
                                             {at::kByte, "U8"},
                                             {at::kBool, "BOOL"},
                                             {at::kComplexFloat, "C64"},
                                             {at::kFloat8_e4m3fn, "F8_E4M3"},
                                             {at::kFloat8_e5m2, "F8_E5M2"}});

NamedTensors distinct(std::initializer_list<torch::OrderedDict<std::string, at::Tensor>> lists) {
  NamedTensors tensors;
  std::map<const void*, size_t> places;
  for (const auto& list : lists) {
    for (const auto& item : list) {
      const auto [place, is_new] = places.emplace(item.value().unsafeGetTensorImpl(), tensors.size());
      if (is_new) tensors.push_back({item.key(), item.value()});
      if (!is_new) tensors[place->second].aliases.push_back(item.key());
    }
  }
  return tensors;
}

// The tensors must all have the same type.
void broadcast_joined(const Group& group, const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> rows;
  rows.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) rows.push_back(tensor.reshape({-1}));
  const at::Tensor joined = (rows.size() == 1 ? rows.front().contiguous() : at::cat(rows)).to(group.device());
  if (joined.numel() > 0) group.broadcast(bytes_of(joined));
  if (group.rank() == 0) return;
  for (int64_t offset = 0; const at::Tensor& tensor : tensors) {
    if (joined.const_data_ptr() != tensor.const_data_ptr())
      tensor.copy_(joined.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

}  // namespace

NamedTensors buffers_of(const torch::nn::Module& model) { return distinct({model.named_buffers()}); }

NamedTensors state_of(const torch::nn::Module& model) {
  return distinct({model.named_parameters(), model.named_buffers()});
}

void broadcast_all(const Group& group, const NamedTensors& tensors) {
  constexpr size_t kJoinedBytes = size_t{16} << 20;
  if (group.size() == 1) return;
  struct Waiting {
    std::vector<at::Tensor> tensors;
    size_t bytes = 0;
  };
  std::map<at::ScalarType, Waiting> by_type;
  for (const NamedTensor& named : tensors) {
    Waiting& waiting = by_type[named.tensor.scalar_type()];
    if (waiting.bytes > 0 && waiting.bytes + named.tensor.nbytes() > kJoinedBytes)
      broadcast_joined(group, std::exchange(waiting, {}).tensors);
    waiting.tensors.push_back(named.tensor.detach());
    waiting.bytes += named.tensor.nbytes();
  }
  for (const auto& [type, waiting] : by_type) broadcast_joined(group, waiting.tensors);
}

at::Tensor bytes_of(const at::Tensor& tensor) {
  // A contiguous tensor of one element may have any stride.
  return tensor.detach().contiguous().as_strided({tensor.numel()}, {1}).view(at::kByte);
}

store::SafetensorsLayout layout_of(const NamedTensors& tensors, const store::Metadata& metadata) {
  std::vector<std::pair<std::string, store::TensorInfo>> infos;
  infos.reserve(tensors.size());
  for (const NamedTensor& named : tensors) {
    const auto* type = std::ranges::find(kTypes, named.tensor.scalar_type(), &Type::first);
    if (type == kTypes.end()) throw Error("a checkpoint cannot hold the type of " + named.name);
    infos.emplace_back(named.name, store::TensorInfo{std::string(type->second), named.tensor.sizes().vec()});
  }
  return store::lay_out_safetensors(infos, metadata);
}

at::ScalarType type_in(const store::SafetensorsReader& file, const std::string& name) {
  const std::string& dtype = file.tensors().at(name).dtype;
  const auto* type = std::ranges::find(kTypes, dtype, &Type::second);
  if (type != kTypes.end()) return type->first;
  throw Error(store::shown_name(name) + " in " + file.path().string() + " has the type " + dtype,
              "convert it to F32 or BF16");
}

void read_into(const store::SafetensorsReader& file, const std::string& name, const at::Tensor& tensor) {
  const at::ScalarType type = type_in(file, name);
  const bool direct = tensor.is_cpu() && tensor.is_contiguous() && tensor.scalar_type() == type;
  // Any byte but 0 is true.
  const at::Tensor buffer =
      direct && type != at::kBool ? tensor : at::empty(tensor.sizes(), type == at::kBool ? at::kByte : type);
  file.read(name, {static_cast<char*>(buffer.data_ptr()), buffer.nbytes()});
  if (!buffer.is_same(tensor)) tensor.detach().copy_(buffer);
}

}  // namespace run::train
