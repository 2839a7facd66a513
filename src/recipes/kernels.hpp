#pragma once

#include <cstdint>

// The arithmetic behind layers.hpp, on one thread. On x86-64 it is compiled for AVX2 with FMA.
namespace run::recipes::kernels {

// Lengths, and a head's time and width, must be multiples of this.
constexpr int64_t kTile = 16;
// A head's scratch lies on the stack.
constexpr int64_t kMostTime = 256;
constexpr int64_t kMostWidth = 128;

void gelu(const float* x, float* y, int64_t length);
void gelu_backward(const float* x, const float* dy, float* dx, int64_t length);

// One head of one sequence. At each time there are all heads' queries, then their keys, then their values.
struct Head {
  int64_t time;
  int64_t width;
  int64_t all_widths;  // of all heads together
};

// The pointers are to this head's first query, and its first output.
void attend(const Head& head, const float* qkv, float* y);
// Adds to `dqkv`.
void attend_backward(const Head& head, const float* qkv, const float* dy, float* dqkv);

}  // namespace run::recipes::kernels
