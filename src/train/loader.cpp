#include "train/loader.hpp"

#include <c10/core/DeviceGuard.h>

#include "train/gpu.hpp"

namespace run::train {
namespace {

constexpr size_t kMostOnDevice = 2;  // in batches; the rest of the queue stays in host memory

at::Tensor random_state(c10::Device device) {
  const auto of = [](c10::Device one) { return at::globalContext().defaultGenerator(one).get_state(); };
  return device.is_cpu() ? of(device) : at::cat({of(c10::kCPU), of(device)});
}

}  // namespace

Batch Loader::next() {
  const int64_t index = taken_++;
  Batch batch;
  if (index == 0) {
    batch = read_first();
  } else {
    batch = thread_.joinable() ? take() : read(index);
  }
  for (at::Tensor* tensor : {&batch.input, &batch.target}) {
    if (!tensor->defined()) continue;
    if (tensor->is_cuda()) gpu::adopt(*tensor);
    *tensor = tensor->to(device_, /*non_blocking=*/true);
  }
  return batch;
}

Batch Loader::read_first() {
  const at::Tensor before = random_state(device_);
  Batch batch = read(0);
  if (ahead_ > 0 && count_ > 1 && random_state(device_).equal(before))
    thread_ = std::jthread(std::bind_front(&Loader::read_ahead, this), c10::GradMode::is_enabled());
  return batch;
}

Batch Loader::read(int64_t index) {
  const std::scoped_lock lock(turn_);
  return read_(index);
}

Batch Loader::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !ready_.empty() || error_; });
  if (ready_.empty()) std::rethrow_exception(error_);
  Batch batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_all();
  return batch;
}

void Loader::read_ahead(const std::stop_token& stop, bool grad_mode) {
  try {
    const c10::AutoGradMode mode(grad_mode);
    const c10::DeviceGuard guard(device_);
    for (int64_t index = 1; index < count_; ++index) {
      Batch batch = read(index);
      for (at::Tensor* tensor : {&batch.input, &batch.target}) {
        if (!device_.is_cuda() || !tensor->defined() || !tensor->is_cpu()) continue;
        // The pinned copy has the strides that a direct copy to the device would have, so that the same
        // kernels run.
        *tensor = at::empty_like(*tensor, tensor->options().pinned_memory(true)).copy_(*tensor);
        if (ahead_ <= kMostOnDevice) *tensor = gpu::upload(*tensor, device_);
      }
      std::unique_lock lock(mutex_);
      ready_.push_back(std::move(batch));
      changed_.notify_all();
      changed_.wait(lock, stop, [this] { return ready_.size() < ahead_; });
      if (stop.stop_requested()) return;
    }
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    error_ = std::current_exception();
    changed_.notify_all();
  }
}

}  // namespace run::train
