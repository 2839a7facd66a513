#pragma once

#include <c10/util/intrusive_ptr.h>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "config/config.hpp"
#include "layout/layout.hpp"

namespace run::train {

struct Rendezvous {
  c10::intrusive_ptr<c10d::Store> store;
  std::string master_addr;
};

// Opens the TCPStore that the ranks share, which is torchrun's own or one that rank 0 serves. If the launcher
// has not given its address, rank 0 takes any free port and writes the address to a file in the run root.
Rendezvous rendezvous(const layout::Layout& place, const config::Config& config, const Env& env);

}  // namespace run::train
