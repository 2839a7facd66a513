#pragma once

#include <c10/util/intrusive_ptr.h>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "config/config.hpp"
#include "layout/layout.hpp"

namespace run::train {

struct Meeting {
  c10::intrusive_ptr<c10d::Store> store;
  std::string master_addr;
};

// Opens the TCPStore that the ranks share: torchrun's own, or one that rank 0 serves. If the launcher has
// not said where that is, rank 0 takes any free port and leaves word in the run root, which all ranks see.
Meeting meet(const layout::Layout& place, const config::Config& config, const Env& env);

}  // namespace run::train
