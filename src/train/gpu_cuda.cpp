#include <ATen/Context.h>

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>
#include <nccl.h>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "base/files.hpp"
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
                                            const std::string& name, std::chrono::milliseconds timeout) {
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = timeout;
  options->group_name = name;
  auto group = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, size, options);
  // Connect now, so that a network problem shows at the start and not inside the first backward pass.
  const c10::Device device(c10::kCUDA, c10::cuda::current_device());
  group->setBoundDeviceId(device);
  group->eagerConnectSingleDevice(device);
  return group;
}

std::shared_ptr<void> pin(void* memory, size_t bytes) {
  if (cudaHostRegister(memory, bytes, cudaHostRegisterDefault) == cudaSuccess)
    return {memory, cudaHostUnregister};
  std::ignore = cudaGetLastError();  // copies also work from unpinned memory
  return nullptr;
}

at::Tensor upload(const at::Tensor& pinned, c10::Device device) {
  // One stream is enough, since a process has one device.
  static const auto kStream = c10::cuda::getStreamFromPool(/*isHighPriority=*/false, device.index());
  const c10::cuda::CUDAStreamGuard guard(kStream);
  at::Tensor uploaded = pinned.to(device, /*non_blocking=*/true);
  kStream.synchronize();
  return uploaded;
}

void adopt(const at::Tensor& uploaded) {
  uploaded.record_stream(c10::cuda::getCurrentCUDAStream(uploaded.device().index()));
}

void synchronize() { c10::cuda::device_synchronize(); }

Json describe(c10::Device device) {
  const auto dotted = [](int version) { return fmt::format("{}.{}", version / 1000, version / 10 % 100); };
  Json facts{{"cuda", dotted(CUDART_VERSION)}};
  int version = 0;
  if (ncclGetVersion(&version) == ncclSuccess)
    facts["nccl"] = fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  if (!device.is_cuda()) return facts;
  if (at::Context::hasCuDNN()) facts["cudnn"] = at::Context::versionCuDNN();
  if (cudaDriverGetVersion(&version) == cudaSuccess) facts["driver_cuda"] = dotted(version);
  if (const auto driver = read_file_if_there("/proc/driver/nvidia/version"))
    facts["driver"] = split(*driver, '\n').front();
  cudaDeviceProp properties{};
  if (cudaGetDeviceProperties(&properties, device.index()) != cudaSuccess) return facts;
  facts.update({{"name", std::string(properties.name)},
                {"capability", fmt::format("{}.{}", properties.major, properties.minor)},
                {"memory", properties.totalGlobalMem}});
  return facts;
}

}  // namespace run::train::gpu
