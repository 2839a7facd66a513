#include "layout/ports.hpp"

#include "base/random.hpp"

namespace run::layout {

int master_port(uint32_t job, int skip) {
  return kFirstMasterPort + ((static_cast<int>(job % kMasterPorts) + skip) % kMasterPorts);
}

std::vector<int> coordinator_ports(uint32_t job, uint32_t step) {
  constexpr int kFirst = 10000;
  constexpr int kRange = 10000;
  constexpr int kStride = 1237;  // far apart, since services take neighbouring ports
  const auto start = static_cast<int>(mix(job, step) % kRange);
  std::vector<int> ports(8);
  for (size_t i = 0; i < ports.size(); ++i)
    ports[i] = kFirst + ((start + (static_cast<int>(i) * kStride)) % kRange);
  return ports;
}

}  // namespace run::layout
