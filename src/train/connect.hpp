#pragma once

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "layout/layout.hpp"
#include "run/group.hpp"
#include "train/rendezvous.hpp"

namespace run {

struct Group::Impl {
  int rank;
  int size;
  c10::Device device;
  c10::intrusive_ptr<c10d::Backend> backend;  // null for a rank on its own
};

namespace train {

// Makes the process group of all ranks: NCCL for a CUDA device, else Gloo.
c10::intrusive_ptr<c10d::Backend> connect(const layout::Layout& place, const Meeting& meeting,
                                          c10::Device device, const Env& env);

}  // namespace train
}  // namespace run
