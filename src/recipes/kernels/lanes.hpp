#pragma once

#include <utility>

#include "recipes/kernels/kernels.hpp"

// Vectors as wide as the file is compiled for. In these headers every function is private to its file, and
// none is a library's: the linker might otherwise pick the AVX-512 copy for all.
namespace run::recipes::kernels {
namespace {

#ifdef __AVX512F__
constexpr int kLanes = 16;
#else
constexpr int kLanes = 8;
#endif
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));

using Ints = int32_t __attribute__((vector_size(sizeof(Floats))));

inline Floats load(const float* from) {
  Floats lanes;
  __builtin_memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

inline void store(float* to, Floats lanes) { __builtin_memcpy(to, &lanes, sizeof lanes); }

inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }

// Lanes of `a` and `b` in turn, from lane kFrom of each on.
template <int kFrom, int... kLane>
inline Floats interleave(Floats a, Floats b, std::integer_sequence<int, kLane...> /*all*/) {
  return __builtin_shufflevector(a, b, (kFrom + (kLane / 2) + (kLane % 2 * kLanes))...);
}

template <int kBy, int... kLane>
inline Floats swap_lanes(Floats x, std::integer_sequence<int, kLane...> /*all*/) {
  return __builtin_shufflevector(x, x, (kLane ^ kBy)...);
}

constexpr std::make_integer_sequence<int, kLanes> kEachLane;

// Combines all lanes, and leaves the result in each.
template <int kApart = kLanes / 2, typename Combine>
inline Floats across(Floats x, Combine combine) {
  x = combine(x, swap_lanes<kApart>(x, kEachLane));
  if constexpr (kApart > 1) return across<kApart / 2>(x, combine);
  return x;
}

inline Floats sum_across(Floats x) {
  return across(x, [](Floats a, Floats b) { return a + b; });
}

// For x <= 0, as 2^n e^r with r near 0. It drops to 0 early, since subnormal numbers are slow.
inline Floats exp_of(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // added, it leaves the nearest integer in the lowest bits
  const Floats rounded = (x * 1.44269504F) + kRounder;
  const Floats n = rounded - kRounder;
  const Floats r = x - (n * 0.693359375F) + (n * 2.12194440e-4F);  // ln 2 in two parts
  const Floats r2 = r * r;
  const Floats series =
      1 + r + (r2 * (0.5F + (r * (1.F / 6)) + (r2 * ((1.F / 24) + (r * (1.F / 120)) + (r2 * (1.F / 720))))));
  const auto power = __builtin_bit_cast(Floats, (__builtin_bit_cast(Ints, rounded) + 127) << 23);
  return x < -60 ? Floats{} : series * power;
}

}  // namespace
}  // namespace run::recipes::kernels
