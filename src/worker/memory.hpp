#pragma once

#include <cstdint>

// The memory of the node, and of the control groups that this process is in.
namespace run::worker {

// How many processes the kernel's OOM killer has killed in our control group, or else on the whole machine.
int64_t oom_kills();

// In bytes. Cached files count as available.
struct Memory {
  int64_t available = 0;
  int64_t total = 0;
};

// Returns the limit that has the least room left: the node's, or that of a control group.
Memory tightest_memory();

}  // namespace run::worker
