#pragma once

#include <cstdint>
#include <vector>

namespace run::layout {

// The master and coordinator ports are below the kernel's ephemeral ports, and avoid PyTorch's 29400 and
// 29500.
constexpr int kFirstMasterPort = 20000;
constexpr int kMasterPorts = 9000;

// The job's master port, or the one to try after `skip` of them were taken.
int master_port(uint32_t job, int skip = 0);

// The eight ports, from 10000 to 19999, on which a job step's coordinator tries to listen, in order.
std::vector<int> coordinator_ports(uint32_t job, uint32_t step);

}  // namespace run::layout
