// No library header is included: the linker might pick this file's AVX2 copy of an inline function for all.

#include "recipes/kernels.hpp"

namespace run::recipes::kernels {
namespace {

constexpr int64_t kLanes = 8;
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Ints = int32_t __attribute__((vector_size(sizeof(Floats))));

Floats load(const float* from) {
  Floats lanes;
  __builtin_memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

void store(float* to, Floats lanes) { __builtin_memcpy(to, &lanes, sizeof lanes); }

Floats larger(Floats a, Floats b) { return a > b ? a : b; }

// Combines all lanes, and leaves the result in each.
template <typename Combine>
Floats across(Floats x, Combine combine) {
  x = combine(x, __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3));
  x = combine(x, __builtin_shufflevector(x, x, 2, 3, 0, 1, 6, 7, 4, 5));
  return combine(x, __builtin_shufflevector(x, x, 1, 0, 3, 2, 5, 4, 7, 6));
}

Floats sum_across(Floats x) {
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

struct Normal {
  Floats below;  // the chance of a standard normal variable being below x
  Floats density;
};

// Formula 7.1.26 of Abramowitz and Stegun, whose error is below 1e-7 here.
inline Normal normal_at(Floats x) {
  const Floats bell = exp_of(x * x * -0.5F);
  const Floats t = 1 / (1 + (0.231641888F * larger(x, -x)));
  const Floats tail =
      bell * t *
      (0.127414796F +
       (t * (-0.142248368F + (t * (0.710706871F + (t * (-0.726576014F + (t * 0.530702715F))))))));
  return {x < 0 ? tail : 1 - tail, bell * 0.398942280F};
}

template <typename Number>
struct Matrix {
  Number* first;
  int64_t stride;
  int64_t column_stride = 1;

  Number* row(int64_t index) const { return first + (index * stride); }
  Matrix from_row(int64_t index) const { return {row(index), stride}; }
  Matrix<const float> read() const { return {first, stride}; }
  Matrix<const float> transposed() const { return {first, 1, stride}; }
};
using In = Matrix<const float>;
using Out = Matrix<float>;

enum class Mode : uint8_t { kSet, kAdd };

// The product of `a` [rows, depth] and `b` [depth, columns], in tiles that stay in registers. Only `a` may be
// transposed.
template <Mode kMode>
inline void multiply(In a, In b, Out c, int64_t rows, int64_t columns, int64_t depth) {
  constexpr int kRows = 4;
  for (int64_t i = 0; i < rows; i += kRows) {
    for (int64_t j = 0; j < columns; j += kTile) {
      Floats sums[kRows][2] = {};
      for (int64_t k = 0; k < depth; ++k) {
        const Floats left = load(b.row(k) + j);
        const Floats right = load(b.row(k) + j + kLanes);
#pragma GCC unroll kRows
        for (int row = 0; row < kRows; ++row) {
          const float factor = a.row(i + row)[k * a.column_stride];
          sums[row][0] += factor * left;
          sums[row][1] += factor * right;
        }
      }
#pragma GCC unroll 2 * kRows
      for (int part = 0; part < 2 * kRows; ++part) {
        float* to = c.row(i + (part / 2)) + j + (part % 2 * kLanes);
        store(to, kMode == Mode::kAdd ? load(to) + sums[part / 2][part % 2] : sums[part / 2][part % 2]);
      }
    }
  }
}

// A head's keys or values, as [width, time].
class Transposed {
 public:
  Transposed(const Head& head, In from) : time_(head.time) {
    for (int64_t t = 0; t < time_; ++t) {
      for (int64_t i = 0; i < head.width; ++i) numbers_[(i * time_) + t] = from.row(t)[i];
    }
  }

  In read() const { return {numbers_, time_}; }

 private:
  int64_t time_;
  alignas(Floats) float numbers_[kMostWidth * kMostTime];
};

template <typename Number>
struct Parts {
  Parts(const Head& head, Number* qkv)
      : query{qkv, 3 * head.all_widths},
        key{qkv + head.all_widths, query.stride},
        value{key.first + head.all_widths, query.stride} {}

  Matrix<Number> query;
  Matrix<Number> key;
  Matrix<Number> value;
};

float scale_of(const Head& head) { return 1 / __builtin_sqrtf(static_cast<float>(head.width)); }

// How much each of the kTile queries from `first` on attends to each key up to the last of them.
void weigh(const Head& head, In query, const Transposed& keys, int64_t first, Out weights) {
  const int64_t end = first + kTile;
  const float scale = scale_of(head);
  const Floats never = Floats{} - __builtin_inff();
  multiply<Mode::kSet>(query.from_row(first), keys.read(), weights, kTile, end, head.width);
  for (int64_t i = 0; i < kTile; ++i) {
    float* row = weights.row(i);
    for (int64_t j = first; j < end; j += kLanes) {
      const Ints is_ahead = Ints{0, 1, 2, 3, 4, 5, 6, 7} > static_cast<int32_t>(first + i - j);
      store(row + j, is_ahead ? never : load(row + j));
    }
    Floats highest = never;
    for (int64_t j = 0; j < end; j += kLanes) highest = larger(highest, load(row + j));
    highest = across(highest, larger);
    Floats total{};
    for (int64_t j = 0; j < end; j += kLanes) {
      const Floats weight = exp_of((load(row + j) - highest) * scale);
      store(row + j, weight);
      total += weight;
    }
    const Floats share = 1 / sum_across(total);
    for (int64_t j = 0; j < end; j += kLanes) store(row + j, load(row + j) * share);
  }
}

// Turns the gradient of a row of weights into that of the products of its query with the keys.
void unweigh(const float* weights, float* gradient, int64_t length, float scale) {
  Floats mean{};
  for (int64_t j = 0; j < length; j += kLanes) mean += load(weights + j) * load(gradient + j);
  mean = sum_across(mean);
  for (int64_t j = 0; j < length; j += kLanes)
    store(gradient + j, load(weights + j) * (load(gradient + j) - mean) * scale);
}

}  // namespace

void gelu(const float* x, float* y, int64_t length) {
  for (int64_t i = 0; i < length; i += kLanes) store(y + i, load(x + i) * normal_at(load(x + i)).below);
}

void gelu_backward(const float* x, const float* dy, float* dx, int64_t length) {
  for (int64_t i = 0; i < length; i += kLanes) {
    const auto [below, density] = normal_at(load(x + i));
    store(dx + i, load(dy + i) * (below + (load(x + i) * density)));
  }
}

void attend(const Head& head, const float* qkv, float* y) {
  const Parts in(head, qkv);
  const Transposed keys(head, in.key);
  alignas(Floats) float scratch[kTile * kMostTime];
  const Out weights{scratch, head.time};
  const Out out{y, head.all_widths};
  for (int64_t first = 0; first < head.time; first += kTile) {
    weigh(head, in.query, keys, first, weights);
    multiply<Mode::kSet>(weights.read(), in.value, out.from_row(first), kTile, head.width, first + kTile);
  }
}

// The weights are computed again, since keeping them would take memory by the square of the time.
void attend_backward(const Head& head, const float* qkv, const float* dy, float* dqkv) {
  const Parts in(head, qkv);
  const Parts out(head, dqkv);
  const Transposed keys(head, in.key);
  const Transposed values(head, in.value);
  alignas(Floats) float scratch[2][kTile * kMostTime];
  const Out weights{scratch[0], head.time};
  const Out gradient{scratch[1], head.time};
  for (int64_t first = 0; first < head.time; first += kTile) {
    const int64_t end = first + kTile;
    const In d_output = In{dy, head.all_widths}.from_row(first);
    weigh(head, in.query, keys, first, weights);
    multiply<Mode::kAdd>(weights.transposed(), d_output, out.value, end, head.width, kTile);
    multiply<Mode::kSet>(d_output, values.read(), gradient, kTile, end, head.width);
    for (int64_t i = 0; i < kTile; ++i) unweigh(weights.row(i), gradient.row(i), end, scale_of(head));
    multiply<Mode::kAdd>(gradient.read(), in.key, out.query.from_row(first), kTile, head.width, end);
    multiply<Mode::kAdd>(gradient.transposed(), in.query.from_row(first), out.key, end, head.width, kTile);
  }
}

}  // namespace run::recipes::kernels
