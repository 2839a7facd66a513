#pragma once

#include "recipes/kernels/matrix.hpp"

// A linear layer with the norm or GELU before it. Their result is not kept, but computed again on the way
// back.
namespace run::recipes::kernels {
namespace {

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

// Of a row, as in LibTorch's layer_norm.
struct Moments {
  Moments(const float* x, int64_t length) : share(1 / static_cast<float>(length)) {
    for (int64_t j = 0; j < length; j += kLanes) mean += load(x + j);
    mean = sum_across(mean) * share;
    Floats squares{};
    for (int64_t j = 0; j < length; j += kLanes) squares += (load(x + j) - mean) * (load(x + j) - mean);
    scale = 1 / __builtin_sqrtf((sum_across(squares)[0] * share) + 1e-5F);
  }

  Floats normalise(const float* x) const { return (load(x) - mean) * scale; }

  float share;
  Floats mean{};
  float scale;
};

// From a row to what the weights are applied to.
inline void prepare(const Projection& layer, const float* x, float* u) {
  if (layer.before == Before::kGelu) {
    for (int64_t j = 0; j < layer.inputs; j += kLanes)
      store(u + j, load(x + j) * normal_at(load(x + j)).below);
    return;
  }
  const Moments row(x, layer.inputs);
  for (int64_t j = 0; j < layer.inputs; j += kLanes)
    store(u + j, row.normalise(x + j) * load(layer.gain + j));
}

// These two do the same, and turn the gradient of `u` into that of `x`.
inline void gelu_backward(const Projection& layer, const float* x, float* u, float* gradient) {
  for (int64_t j = 0; j < layer.inputs; j += kLanes) {
    const Floats value = load(x + j);
    const auto [below, density] = normal_at(value);
    store(u + j, value * below);
    store(gradient + j, load(gradient + j) * (below + (value * density)));
  }
}

inline void norm_backward(const Projection& layer, const float* x, float* u, float* gradient, float* dgain) {
  const Moments row(x, layer.inputs);
  Floats shift{};
  Floats slope{};
  for (int64_t j = 0; j < layer.inputs; j += kLanes) {
    const Floats normal = row.normalise(x + j);
    const Floats gain = load(layer.gain + j);
    const Floats du = load(gradient + j);
    store(u + j, normal * gain);
    store(dgain + j, load(dgain + j) + (du * normal));
    store(gradient + j, du * gain);
    shift += du * gain;
    slope += du * gain * normal;
  }
  shift = sum_across(shift) * row.share;
  slope = sum_across(slope) * row.share;
  for (int64_t j = 0; j < layer.inputs; j += kLanes)
    store(gradient + j, (load(gradient + j) - shift - (slope * row.normalise(x + j))) * row.scale);
}

inline void project(const Projection& layer, float* y) {
  const In weight{layer.weight, layer.inputs};
  const Out u{layer.scratch, layer.inputs};
  for (int64_t first = 0; first < layer.rows; first += kChunk) {
    const int64_t rows = smaller(kChunk, layer.rows - first);
    const In x = In{layer.x, layer.inputs}.from(first);
    for (int64_t i = 0; layer.before != Before::kNothing && i < rows; ++i) prepare(layer, x.row(i), u.row(i));
    multiply(layer.before == Before::kNothing ? x : u.read(), weight.transposed(),
             Out{y, layer.outputs}.from(first), rows, layer.outputs, layer.inputs, Mode::kSet);
  }
}

inline void project_backward(const Projection& layer, const float* all_dy, float* all_dx, float* dgain,
                             float* dweight) {
  const Out u{layer.scratch, layer.inputs};
  for (int64_t j = 0; j < layer.inputs; j += kLanes) store(dgain + j, Floats{});
  for (int64_t first = 0; first < layer.rows; first += kChunk) {
    const int64_t rows = smaller(kChunk, layer.rows - first);
    const In x = In{layer.x, layer.inputs}.from(first);
    const In dy = In{all_dy, layer.outputs}.from(first);
    const Out dx = Out{all_dx, layer.inputs}.from(first);
    multiply(dy, {layer.weight, layer.inputs}, dx, rows, layer.inputs, layer.outputs, Mode::kSet);
    for (int64_t i = 0; i < rows; ++i) {
      if (layer.before == Before::kGelu) gelu_backward(layer, x.row(i), u.row(i), dx.row(i));
      if (layer.before == Before::kNorm) norm_backward(layer, x.row(i), u.row(i), dx.row(i), dgain);
    }
    multiply(dy.transposed(), layer.before == Before::kNothing ? x : u.read(), {dweight, layer.inputs},
             layer.outputs, layer.inputs, rows, first == 0 ? Mode::kSet : Mode::kAdd);
  }
}

}  // namespace
}  // namespace run::recipes::kernels
