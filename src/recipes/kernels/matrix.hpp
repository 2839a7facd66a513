#pragma once

#include "recipes/kernels/lanes.hpp"

// Matrix products. Their columns must be a multiple of kLanes.
namespace run::recipes::kernels {
namespace {

template <typename Number>
struct Matrix {
  Number* first;
  int64_t stride;
  int64_t column_stride = 1;

  Number* row(int64_t index) const { return first + (index * stride); }
  Matrix from(int64_t i, int64_t j = 0) const {
    return {row(i) + (j * column_stride), stride, column_stride};
  }
  Matrix<const float> read() const { return {first, stride, column_stride}; }
  Matrix<const float> transposed() const { return {first, column_stride, stride}; }
};
using In = Matrix<const float>;
using Out = Matrix<float>;

enum class Mode : uint8_t { kSet, kAdd };

// The vectors in a row of a tile. Six such rows of sums, and one of factors, fit the registers.
constexpr int kMostVectors = kLanes / 4;

inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

inline void transpose_square(In from, Out to) {
  Floats rows[2][kLanes];
#pragma GCC unroll kLanes
  for (int i = 0; i < kLanes; ++i) rows[0][i] = load(from.row(i));
  int turn = 0;
#pragma GCC unroll 4
  for (int done = 1; done < kLanes; done *= 2, turn ^= 1) {
#pragma GCC unroll kLanes
    for (int i = 0; i < kLanes; i += 2) {
      const Floats upper = rows[turn][i / 2];
      const Floats lower = rows[turn][(i + kLanes) / 2];
      rows[turn ^ 1][i] = interleave<0>(upper, lower, kEachLane);
      rows[turn ^ 1][i + 1] = interleave<kLanes / 2>(upper, lower, kEachLane);
    }
  }
#pragma GCC unroll kLanes
  for (int i = 0; i < kLanes; ++i) store(to.row(i), rows[turn][i]);
}

// If `from` is transposed, its rows must be a multiple of kLanes too.
inline void copy(In from, Out to, int64_t rows, int64_t columns) {
  const bool is_plain = from.column_stride == 1;
  for (int64_t i = 0; i < rows; i += is_plain ? 1 : kLanes) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      if (is_plain) {
        store(to.row(i) + j, load(from.row(i) + j));
      } else {
        transpose_square(from.from(i, j).transposed(), to.from(i, j));
      }
    }
  }
}

// As a call, it would wait for the last tile to reach the cache before it could read its arguments.
template <int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_tile(In a, In b, Out c, int64_t depth, Mode mode) {
  for (int64_t i = 0; i < kRows; ++i) {
    for (int64_t j = 0; j < kVectors; ++j) __builtin_prefetch(c.row(i) + (j * kLanes), /*for writing*/ 1);
  }
  Floats sums[kRows][kVectors] = {};
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < kRows; ++i) {
      const float factor = *a.from(i, k).first;
#pragma GCC unroll 4
      for (int64_t j = 0; j < kVectors; ++j) sums[i][j] += factor * load(b.row(k) + (j * kLanes));
    }
  }
#pragma GCC unroll 8
  for (int64_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kVectors; ++j) {
      float* to = c.row(i) + (j * kLanes);
      store(to, mode == Mode::kAdd ? load(to) + sums[i][j] : sums[i][j]);
    }
  }
}

// In the highest tiles that fit, and then in lower ones.
template <int kRows, int kVectors>
void multiply_strip(In a, In b, Out c, int64_t rows, int64_t depth, Mode mode) {
  int64_t i = 0;
  for (; i + kRows <= rows; i += kRows) multiply_tile<kRows, kVectors>(a.from(i), b, c.from(i), depth, mode);
  if constexpr (kRows > 1) {
    if (i < rows)
      multiply_strip<(kRows > 4 ? 4 : 1), kVectors>(a.from(i), b, c.from(i), rows - i, depth, mode);
  }
}

// The product of `a` [rows, depth] and `b` [depth, columns], if `b` is small and not transposed.
template <int kVectors = kMostVectors>
void multiply_small(In a, In b, Out c, int64_t rows, int64_t columns, int64_t depth, Mode mode) {
  constexpr int kRows = kVectors == kMostVectors ? 6 : 8;
  constexpr int kColumns = kVectors * kLanes;
  int64_t j = 0;
  for (; j + kColumns <= columns; j += kColumns)
    multiply_strip<kRows, kVectors>(a, b.from(0, j), c.from(0, j), rows, depth, mode);
  if constexpr (kVectors > 1) {
    if (j < columns)
      multiply_small<kVectors - 1>(a, b.from(0, j), c.from(0, j), rows, columns - j, depth, mode);
  }
}

// The same for any `b`, which is copied piece by piece into a panel that fits the nearest cache.
inline void multiply(In a, In b, Out c, int64_t rows, int64_t columns, int64_t depth, Mode mode) {
  constexpr int64_t kDeep = 128;
  constexpr int64_t kWide = int64_t{kMostVectors} * kLanes;
  alignas(Floats) float numbers[kDeep * kWide];
  const Out panel{numbers, kWide};
  for (int64_t k = 0; k < depth; k += kDeep) {
    for (int64_t j = 0; j < columns; j += kWide) {
      const int64_t deep = smaller(kDeep, depth - k);
      const int64_t wide = smaller(kWide, columns - j);
      copy(b.from(k, j), panel, deep, wide);
      multiply_small(a.from(0, k), panel.read(), c.from(0, j), rows, wide, deep, k == 0 ? mode : Mode::kAdd);
    }
  }
}

}  // namespace
}  // namespace run::recipes::kernels
