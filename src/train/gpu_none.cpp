#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "base/error.hpp"
#include "train/gpu.hpp"

namespace run::train::gpu {

bool is_built_in() { return false; }

int count() { return 0; }

c10::Device select(int /*index*/) { throw Error("this build has no CUDA"); }

c10::intrusive_ptr<c10d::Backend> make_nccl(const c10::intrusive_ptr<c10d::Store>& /*store*/, int /*rank*/,
                                            int /*size*/, const std::string& /*name*/,
                                            std::chrono::milliseconds /*timeout*/) {
  throw Error("this build has no NCCL");
}

std::shared_ptr<void> pin(void* /*memory*/, size_t /*bytes*/) { return nullptr; }

at::Tensor upload(const at::Tensor& pinned, c10::Device device) { return pinned.to(device); }

void adopt(const at::Tensor& /*uploaded*/) {}

void synchronize() {}

Json describe(c10::Device /*device*/) { return nullptr; }

}  // namespace run::train::gpu
