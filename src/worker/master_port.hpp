#pragma once

#include "base/fd.hpp"
#include "config/config.hpp"
#include "layout/layout.hpp"

namespace run::worker {

// The port on this host that rank 0 will listen on. The lock keeps other workers on the host from choosing
// the same port in the seconds before rank 0 has bound it.
struct MasterPort {
  int number = 0;
  Fd lock;
};

MasterPort choose_master_port(const config::Config& config, const layout::Layout& task);

}  // namespace run::worker
