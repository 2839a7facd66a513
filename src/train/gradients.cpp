#include "train/gradients.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>

#include "base/error.hpp"

namespace run::train {
namespace {

constexpr int64_t kFirstBucketBytes = int64_t{1} << 20;
constexpr int64_t kAlignment = 16;  // elements; the fused CUDA kernels are faster on aligned tensors

class ReadyHook : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit ReadyHook(std::function<void()> ready) : ready_(std::move(ready)) {}
  void operator()(const at::Tensor& /*parameter*/) override { ready_(); }

 private:
  std::function<void()> ready_;
};

int64_t padded_size(const at::Tensor& tensor) {
  return (tensor.numel() + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

Gradients::Gradients(std::vector<at::Tensor> parameters, Group group, int64_t bucket_bytes)
    : group_(std::move(group)) {
  // Gradients come in about the reverse of the order in which the parameters were made.
  std::ranges::reverse(parameters);
  std::vector<at::Tensor> members;
  int64_t bytes = 0;
  for (const at::Tensor& parameter : parameters) {
    const int64_t limit = buckets_.empty() ? std::min(bucket_bytes, kFirstBucketBytes) : bucket_bytes;
    const auto size = static_cast<int64_t>(parameter.nbytes());
    if (!members.empty() && (bytes + size > limit || parameter.dtype() != members.front().dtype())) {
      add_bucket(std::exchange(members, {}));
      bytes = 0;
    }
    members.push_back(parameter);
    bytes += size;
  }
  if (!members.empty()) add_bucket(members);
}

Gradients::~Gradients() {
  for (const Slot& slot : slots_) torch::autograd::impl::set_post_acc_grad_hooks(slot.parameter, nullptr);
}

void Gradients::add_bucket(const std::vector<at::Tensor>& members) {
  int64_t total = 0;
  for (const at::Tensor& parameter : members) total += padded_size(parameter);
  const at::Tensor flat = at::zeros({total}, members.front().options());
  int64_t offset = 0;
  for (const at::Tensor& parameter : members) {
    // With the parameter's own strides, which autograd and the fused optimizer both expect.
    if (!parameter.is_non_overlapping_and_dense()) parameter.set_data(parameter.detach().contiguous());
    slots_.push_back({parameter, flat.as_strided(parameter.sizes(), parameter.strides(), offset)});
    offset += padded_size(parameter);
    torch::autograd::impl::set_post_acc_grad_hooks(
        parameter, std::make_unique<ReadyHook>([this, bucket = buckets_.size()] { on_gradient(bucket); }));
  }
  buckets_.push_back({flat, members.size()});
}

void Gradients::compute(const at::Tensor& loss) {
  for (Bucket& bucket : buckets_) {
    bucket.flat.zero_();
    bucket.awaited = bucket.parameters;
  }
  // Autograd adds into a gradient that is there. Set anew each time, in case the program has dropped it.
  for (const Slot& slot : slots_) slot.parameter.mutable_grad() = slot.gradient;
  sent_ = 0;
  computing_ = true;
  (loss / group_.size()).backward();
  computing_ = false;
  while (sent_ < buckets_.size()) send_next();  // those with a parameter that this rank did not use
  for (Bucket& bucket : buckets_) std::exchange(bucket.pending, {}).wait();
}

void Gradients::on_gradient(size_t bucket) {
  const std::scoped_lock lock(mutex_);
  if (!computing_) return;
  if (buckets_[bucket].awaited == 0)
    throw Error("a parameter got two gradients in one step", "do not call backward inside the loss");
  --buckets_[bucket].awaited;
  // Always in order, since the ranks must agree on it.
  while (sent_ < buckets_.size() && buckets_[sent_].awaited == 0) send_next();
}

void Gradients::send_next() {
  Bucket& bucket = buckets_[sent_++];
  bucket.pending = group_.start_all_reduce(bucket.flat);
}

void Gradients::clip(double max_norm) const {
  std::vector<at::Tensor> norms;
  norms.reserve(buckets_.size());
  for (const Bucket& bucket : buckets_) norms.push_back(at::linalg_vector_norm(bucket.flat));
  const at::Tensor scale = (max_norm / (at::linalg_vector_norm(at::stack(norms)) + 1e-6)).clamp_max(1.0);
  for (const Bucket& bucket : buckets_) bucket.flat.mul_(scale);
}

}  // namespace run::train
