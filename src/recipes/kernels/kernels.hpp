#pragma once

#include <cstdint>

// The arithmetic behind layers.hpp, on one thread.
namespace run::recipes::kernels {

// Widths, and a head's time, must be multiples of this.
constexpr int64_t kTile = 16;
// A head's scratch lies on the stack.
constexpr int64_t kMostTime = 256;
constexpr int64_t kMostWidth = 128;
// The rows that a projection works on at a time, so that they stay in the cache.
constexpr int64_t kChunk = 192;

// One head of one sequence. At each time there are all heads' queries, then their keys, then their values.
struct Head {
  int64_t time;
  int64_t width;
  int64_t all_widths;  // of all heads together
};

enum class Before : uint8_t { kNothing, kNorm, kGelu };

// A linear layer without a bias, and what is done to each row before it.
struct Projection {
  Before before;
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
  const float* x;
  const float* gain;    // of the norm
  const float* weight;  // [outputs, inputs]
  float* scratch;       // [kChunk, inputs]
};

struct Kernels {
  // The pointers are to this head's first query, and its first output.
  void (*attend)(const Head& head, const float* qkv, float* y);
  void (*attend_backward)(const Head& head, const float* qkv, const float* dy, float* dqkv);
  void (*project)(const Projection& layer, float* y);
  void (*project_backward)(const Projection& layer, const float* dy, float* dx, float* dgain, float* dweight);
};

// The same code, compiled for each.
extern const Kernels kAvx2;
extern const Kernels kAvx512;

}  // namespace run::recipes::kernels
