#pragma once

#include <ATen/core/Tensor.h>

// Layers with a faster way for float32 on CPUs with AVX2. Everywhere else they are LibTorch's own.
namespace run::recipes {

at::Tensor gelu(const at::Tensor& x);

// From [batch, time, 3 * width], the queries, keys and values side by side, to [batch, time, width].
at::Tensor causal_attention(const at::Tensor& qkv, int64_t heads, double dropout);

}  // namespace run::recipes
