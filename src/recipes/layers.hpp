#pragma once

#include <ATen/core/Tensor.h>

// Layers with a faster way for small models in float32, on CPUs with AVX2 or AVX-512. Everywhere else they
// are LibTorch's own.
namespace run::recipes {

struct Affine {
  at::Tensor weight;
  at::Tensor bias;  // may be undefined
};

at::Tensor linear(const at::Tensor& x, const Affine& layer);
at::Tensor norm_then_linear(const at::Tensor& x, const Affine& norm, const Affine& layer);
at::Tensor gelu_then_linear(const at::Tensor& x, const Affine& layer);

// From [batch, time, 3 * width], the queries, keys and values side by side, to [batch, time, width].
at::Tensor causal_attention(const at::Tensor& qkv, int64_t heads, double dropout);

}  // namespace run::recipes
