#pragma once

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <chrono>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

// All that needs CUDA. CMake builds gpu_cuda.cpp or gpu_none.cpp.
namespace run::train::gpu {

bool is_built_in();

// The devices that CUDA finds; 0 if there is no driver.
int count();

// Makes the device this thread's current one.
c10::Device select(int index);

c10::intrusive_ptr<c10d::Backend> make_nccl(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                            std::chrono::milliseconds timeout);

}  // namespace run::train::gpu
