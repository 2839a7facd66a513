#pragma once

#include "worker/node.hpp"

namespace run::worker {

// Starts CUDA on each of the node's GPUs, in a child process with a time-out, and returns what went wrong;
// empty if nothing did, or if there is no driver library. The child sees the GPUs as the ranks will.
//
// The driver frees a killed process's memory in its own time. So the child also waits, for up to a minute,
// until each GPU has about as much free memory as at the first check in this allocation.
std::string check_gpus(const Node& node);

}  // namespace run::worker
