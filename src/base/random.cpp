#include "base/random.hpp"

#include <sys/random.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace run {
namespace {

void fill(void* buffer, size_t size) {
  if (getrandom(buffer, size, 0) != static_cast<ssize_t>(size)) throw_errno("cannot get random bytes");
}

}  // namespace

std::string random_hex(size_t bytes) {
  std::string buffer(bytes, '\0');
  fill(buffer.data(), bytes);
  return to_hex(buffer);
}

double random_fraction() {
  uint32_t bits = 0;
  fill(&bits, sizeof bits);
  return bits * 0x1p-32;
}

}  // namespace run
