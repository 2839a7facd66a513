#pragma once

#include "base/fd.hpp"
#include "config/config.hpp"
#include "layout/layout.hpp"

namespace run::worker {

// The port on this host where rank 0 will serve. While it lives, no other worker here chooses the same,
// which matters in the seconds before rank 0 has bound it.
struct MasterPort {
  int number = 0;
  Fd lock;
};

MasterPort choose_master_port(const config::Config& config, const layout::Layout& task);

}  // namespace run::worker
