#include "train/exchange.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <cstring>

namespace run::train {
namespace {

at::Tensor to_tensor(const std::string& text, c10::Device device) {
  const at::Tensor bytes = at::empty({std::ssize(text)}, at::kByte);
  if (!text.empty()) std::memcpy(bytes.data_ptr(), text.data(), text.size());
  return bytes.to(device);
}

std::string to_text(const at::Tensor& bytes) {
  const at::Tensor on_host = bytes.cpu();
  return {static_cast<const char*>(on_host.const_data_ptr()), on_host.nbytes()};
}

}  // namespace

std::vector<int64_t> max_over(const Group& group, std::vector<int64_t> values) {
  if (group.size() == 1) return values;
  const at::Tensor on_host = at::from_blob(values.data(), {std::ssize(values)}, at::kLong);
  const at::Tensor shared = on_host.to(group.device());
  group.all_reduce(shared, Group::Op::kMax);
  on_host.copy_(shared);
  return values;
}

bool is_same_on_all(const Group& group, std::string_view text) {
  const uint64_t value = std::hash<std::string_view>()(text);
  const std::vector most = max_over(group, {static_cast<int64_t>(value), static_cast<int64_t>(~value)});
  return most[0] == ~most[1];
}

std::string broadcast_text(const Group& group, const std::string& text) {
  if (group.size() == 1) return text;
  std::string own = group.rank() == 0 ? text : "";
  own.resize(static_cast<size_t>(max_over(group, {std::ssize(own)}).front()));
  if (own.empty()) return own;
  const at::Tensor bytes = to_tensor(own, group.device());
  group.broadcast(bytes);
  return to_text(bytes);
}

Strings gather_text(const Group& group, const std::string& text) {
  if (group.size() == 1) return {text};
  Strings texts;
  for (const at::Tensor& bytes : group.all_gather(to_tensor(text, group.device())))
    texts.push_back(to_text(bytes));
  return texts;
}

}  // namespace run::train
