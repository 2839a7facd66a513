#pragma once

#include <ATen/core/Tensor.h>

// Layers that have faster kernels for small float32 models on CPUs with AVX2 or AVX-512. In all other cases
// they use LibTorch's kernels.
namespace run::recipes {

struct Affine {
  at::Tensor weight;
  at::Tensor bias;  // may be undefined
};

at::Tensor linear(const at::Tensor& x, const Affine& layer);
at::Tensor norm_then_linear(const at::Tensor& x, const Affine& norm, const Affine& layer);
at::Tensor gelu_then_linear(const at::Tensor& x, const Affine& layer);

// Maps [batch, time, 3 * width], with the queries, keys and values side by side, to [batch, time, width].
at::Tensor causal_attention(const at::Tensor& qkv, int64_t heads, double dropout);

}  // namespace run::recipes
