#include "train/gradients.hpp"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>

#include "base/error.hpp"

namespace run::train {
namespace {

constexpr int64_t kFirstBucketBytes = int64_t{1} << 20;
constexpr int64_t kAlignment = 16;  // in elements; the fused CUDA kernels are faster on aligned tensors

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

Gradients::Gradients(std::vector<at::Tensor> parameters, Group group, int64_t bucket_bytes, bool overlap)
    : group_(std::move(group)), overlap_(overlap) {
  // Gradients come in about the reverse of the order in which the parameters were made.
  std::ranges::reverse(parameters);
  std::vector<at::Tensor> members;
  int64_t bytes = 0;
  for (const at::Tensor& parameter : parameters) {
    const int64_t limit = buckets_.empty() ? std::min(bucket_bytes, kFirstBucketBytes) : bucket_bytes;
    const auto size = static_cast<int64_t>(parameter.nbytes());
    if (!members.empty() && (bytes + size > limit || parameter.dtype() != members.front().dtype())) {
      add_bucket(std::exchange(members, {}), 0);
      bytes = 0;
    }
    members.push_back(parameter);
    bytes += size;
  }
  if (!members.empty()) add_bucket(members, std::ssize(parameters));
}

Gradients::~Gradients() {
  for (const Slot& slot : slots_) torch::autograd::impl::set_post_acc_grad_hooks(slot.parameter, nullptr);
}

void Gradients::add_bucket(const std::vector<at::Tensor>& members, int64_t flags) {
  int64_t total = 0;
  for (const at::Tensor& parameter : members) total += padded_size(parameter);
  const at::Tensor flat = at::zeros({total + flags}, members.front().options());
  int64_t offset = 0;
  for (const at::Tensor& parameter : members) {
    // The gradient gets the parameter's own strides, which autograd and the fused optimizer both expect.
    if (!parameter.is_non_overlapping_and_dense()) parameter.set_data(parameter.detach().contiguous());
    torch::autograd::impl::set_post_acc_grad_hooks(
        parameter, std::make_unique<ReadyHook>([this, slot = slots_.size()] { on_gradient(slots_[slot]); }));
    slots_.push_back(
        {parameter, flat.as_strided(parameter.sizes(), parameter.strides(), offset), buckets_.size()});
    offset += padded_size(parameter);
  }
  buckets_.push_back({flat, members.size()});
  flags_ = flat.slice(0, total);
}

void Gradients::accumulate(const at::Tensor& loss) { backward(loss, Phase::kAccumulating); }

void Gradients::compute(const at::Tensor& loss) {
  backward(loss, Phase::kSending);
  begun_ = false;
  while (sent_ < buckets_.size()) send_next();  // these have a parameter that this pass did not use
  for (Bucket& bucket : buckets_) std::exchange(bucket.pending, {}).wait();
  drop_unused();
}

void Gradients::backward(const at::Tensor& loss, Phase phase) {
  if (!std::exchange(begun_, true)) {
    for (Bucket& bucket : buckets_) {
      bucket.flat.zero_();
      bucket.awaited = bucket.parameters;
    }
    for (Slot& slot : slots_) slot.used = slot.filled = false;
    sent_ = 0;
  }
  // Autograd adds into an existing gradient. It is set again each time, in case the program has dropped it.
  for (const Slot& slot : slots_) slot.parameter.mutable_grad() = slot.gradient;
  phase_ = phase;
  (loss / group_.size()).backward();
  phase_ = Phase::kIdle;
}

void Gradients::on_gradient(Slot& slot) {
  const std::scoped_lock lock(mutex_);
  slot.used |= phase_ != Phase::kIdle;
  if (phase_ != Phase::kSending) return;
  if (std::exchange(slot.filled, true))
    throw Error("a parameter got two gradients in one pass", "do not call backward inside the loss");
  --buckets_[slot.bucket].awaited;
  // Buckets are always sent in order, since all ranks must use the same order.
  while (overlap_ && sent_ < buckets_.size() && buckets_[sent_].awaited == 0) send_next();
}

void Gradients::send_next() {
  Bucket& bucket = buckets_[sent_++];
  if (sent_ == buckets_.size()) {
    if (std::ranges::all_of(slots_, &Slot::used)) {
      flags_.fill_(1);
    } else {
      std::vector<float> used(slots_.size());
      std::ranges::transform(slots_, used.begin(), [](const Slot& slot) { return slot.used ? 1.0F : 0.0F; });
      flags_.copy_(at::tensor(used));
    }
  }
  bucket.pending = group_.start_all_reduce(bucket.flat);
}

// Only a rank with unused parameters has to check whether others used them, which waits for the device.
void Gradients::drop_unused() {
  if (std::ranges::all_of(slots_, &Slot::used)) return;
  const at::Tensor used = flags_.ne(0).cpu();
  const bool* flag = used.const_data_ptr<bool>();
  for (const Slot& slot : slots_) {
    if (!*flag++) slot.parameter.mutable_grad().reset();
  }
}

// The norm is summed by parameter, as in PyTorch. On CPUs, a sum over a whole bucket would lose three more
// digits.
at::Tensor Gradients::norm() const {
  std::vector<at::Tensor> gradients(slots_.size());
  std::ranges::transform(slots_, gradients.begin(), &Slot::gradient);
  return at::linalg_vector_norm(at::stack(at::_foreach_norm(gradients)));
}

void Gradients::multiply(const at::Tensor& factor) const {
  for (const Bucket& bucket : buckets_) bucket.flat.mul_(factor);
}

}  // namespace run::train
