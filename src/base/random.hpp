#pragma once

#include <cstdint>
#include <string>

namespace run {

// Returns random bytes from the kernel, as two hex digits each.
std::string random_hex(size_t bytes);

// Returns a random number in [0, 1) from the kernel.
double random_fraction();

// Hashes two numbers into one whose bits all depend on both (the SplitMix64 finaliser).
// Data order and ports derive from it, so it never changes.
constexpr uint64_t mix(uint64_t a, uint64_t b) {
  const auto scramble = [](uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  };
  return scramble(scramble(a) ^ b);
}

}  // namespace run
