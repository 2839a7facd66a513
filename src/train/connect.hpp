#pragma once

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "base/units.hpp"
#include "layout/layout.hpp"
#include "run/group.hpp"

namespace run {

struct Group::Impl {
  int rank;
  int size;
  c10::Device device;
  c10::intrusive_ptr<c10d::Backend> backend;  // null for a rank on its own
};

namespace train {

// Meets the other ranks at the master's TCPStore, and makes the process group: NCCL for a CUDA device, else
// Gloo.
c10::intrusive_ptr<c10d::Backend> connect(const layout::Layout& place, c10::Device device, const Env& env,
                                          Duration patience);

}  // namespace train
}  // namespace run
