#pragma once

#include "recipes/kernels/matrix.hpp"

// Causal attention, for one head of one sequence.
namespace run::recipes::kernels {
namespace {

// A head's keys or values, as [width, time].
class Transposed {
 public:
  Transposed(const Head& head, In from) : time_(head.time) {
    copy(from.transposed(), {numbers_, time_}, head.width, time_);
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

template <int... kLane>
inline Ints numbered(std::integer_sequence<int, kLane...> /*all*/) {
  return Ints{kLane...};
}

inline float scale_of(const Head& head) { return 1 / __builtin_sqrtf(static_cast<float>(head.width)); }

// How much each of the kTile queries from `first` on attends to each key up to the last of them.
inline void weigh(const Head& head, In query, const Transposed& keys, int64_t first, Out weights) {
  const int64_t end = first + kTile;
  const float scale = scale_of(head);
  const Floats never = Floats{} - __builtin_inff();
  multiply_small(query.from(first), keys.read(), weights, kTile, end, head.width, Mode::kSet);
  for (int64_t i = 0; i < kTile; ++i) {
    float* row = weights.row(i);
    for (int64_t j = first; j < end; j += kLanes)
      store(row + j, numbered(kEachLane) > static_cast<int32_t>(first + i - j) ? never : load(row + j));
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
inline void unweigh(const float* weights, float* gradient, int64_t length, float scale) {
  Floats mean{};
  for (int64_t j = 0; j < length; j += kLanes) mean += load(weights + j) * load(gradient + j);
  mean = sum_across(mean);
  for (int64_t j = 0; j < length; j += kLanes)
    store(gradient + j, load(weights + j) * (load(gradient + j) - mean) * scale);
}

inline void attend(const Head& head, const float* qkv, float* y) {
  const Parts in(head, qkv);
  const Transposed keys(head, in.key);
  alignas(Floats) float scratch[kTile * kMostTime];
  const Out weights{scratch, head.time};
  const Out out{y, head.all_widths};
  for (int64_t first = 0; first < head.time; first += kTile) {
    weigh(head, in.query, keys, first, weights);
    multiply_small(weights.read(), in.value, out.from(first), kTile, head.width, first + kTile, Mode::kSet);
  }
}

// The weights are computed again, since keeping them would take memory by the square of the time.
inline void attend_backward(const Head& head, const float* qkv, const float* dy, float* dqkv) {
  const Parts in(head, qkv);
  const Parts out(head, dqkv);
  const Transposed keys(head, in.key);
  const Transposed values(head, in.value);
  alignas(Floats) float scratch[2][kTile * kMostTime];
  const Out weights{scratch[0], head.time};
  const Out gradient{scratch[1], head.time};
  for (int64_t end = head.time; end > 0; end -= kTile) {
    const int64_t first = end - kTile;
    const Mode mode = end == head.time ? Mode::kSet : Mode::kAdd;  // the last queries reach all keys
    const In d_output = In{dy, head.all_widths}.from(first);
    weigh(head, in.query, keys, first, weights);
    multiply_small(weights.transposed(), d_output, out.value, end, head.width, kTile, mode);
    multiply_small(d_output, values.read(), gradient, kTile, end, head.width, Mode::kSet);
    for (int64_t i = 0; i < kTile; ++i) unweigh(weights.row(i), gradient.row(i), end, scale_of(head));
    multiply_small(gradient.read(), in.key, out.query.from(first), kTile, head.width, end, Mode::kSet);
    multiply_small(gradient.transposed(), in.query.from(first), out.key, end, head.width, kTile, mode);
  }
}

}  // namespace
}  // namespace run::recipes::kernels
