#include "base/random.hpp"

#include <fmt/ranges.h>
#include <sys/random.h>

#include <vector>

#include "base/error.hpp"

namespace run {
namespace {

void fill(void* buffer, size_t size) {
  if (getrandom(buffer, size, 0) != static_cast<ssize_t>(size)) throw_errno("cannot get random bytes");
}

}  // namespace

std::string random_hex(size_t bytes) {
  std::vector<unsigned char> buffer(bytes);
  fill(buffer.data(), bytes);
  return fmt::format("{:02x}", fmt::join(buffer, ""));
}

double random_fraction() {
  uint32_t bits = 0;
  fill(&bits, sizeof bits);
  return bits * 0x1p-32;
}

}  // namespace run
