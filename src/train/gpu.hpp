#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <memory>
#include <string>

#include "base/json.hpp"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

// Everything that needs CUDA. CMake builds either gpu_cuda.cpp or gpu_none.cpp.
namespace run::train::gpu {

bool is_built_in();

// Counts the devices that CUDA finds. Without a driver there are none.
int count();

// Makes the device this thread's current one.
c10::Device select(int index);

c10::intrusive_ptr<c10d::Backend> make_nccl(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                            const std::string& name, std::chrono::milliseconds timeout);

// Pins the memory while the result lives, so that copies into it are fast and do not block the host.
// LibTorch's own pinned memory would round the size up to a power of two.
std::shared_ptr<void> pin(void* memory, size_t bytes);

// Copies from pinned memory on a stream of its own, so the device computes meanwhile. Only the calling
// thread waits for it.
at::Tensor upload(const at::Tensor& pinned, c10::Device device);

// Keeps an upload's memory from being reused before this thread's stream has finished with it.
void adopt(const at::Tensor& uploaded);

// Returns when the current device has done all its work.
void synchronize();

// Returns the versions of CUDA, cuDNN, NCCL and the driver, and the device if it is a GPU. A build without
// CUDA returns null.
Json describe(c10::Device device);

}  // namespace run::train::gpu
