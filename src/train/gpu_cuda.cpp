#include <ATen/Context.h>
#include <c10/cuda/CUDAFunctions.h>
#include <nccl.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "base/log.hpp"
#include "train/gpu.hpp"

namespace run::train::gpu {

bool is_built_in() { return true; }

int count() { return c10::cuda::device_count(); }

c10::Device select(int index) {
  const auto device = static_cast<c10::DeviceIndex>(index);
  at::globalContext().lazyInitDevice(c10::kCUDA);
  c10::cuda::set_device(device);
  return {c10::kCUDA, device};
}

c10::intrusive_ptr<c10d::Backend> make_nccl(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                            std::chrono::milliseconds timeout) {
  int version = 0;
  if (rank == 0 && ncclGetVersion(&version) == ncclSuccess) {
    write_stdout(fmt::format("NCCL {}.{}.{}\n", version / 10000, version / 100 % 100, version % 100));
  }
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = timeout;
  options->group_name = "world";
  auto group = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, size, options);
  // Connect now, so that a network problem shows at the start and not inside the first backward pass.
  const c10::Device device(c10::kCUDA, c10::cuda::current_device());
  group->setBoundDeviceId(device);
  group->eagerConnectSingleDevice(device);
  return group;
}

}  // namespace run::train::gpu
