#include "recipes/layers.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include "recipes/kernels/kernels.hpp"

namespace run::recipes {
namespace {

using kernels::Before;
using kernels::kTile;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

const kernels::Kernels& best_kernels() {
  static const bool kHasAvx512 = at::get_cpu_capability() == "AVX512";
  return kHasAvx512 ? kernels::kAvx512 : kernels::kAvx2;
}

bool suits_kernels(const at::Tensor& x) {
  static const bool kHasAvx2 = at::get_cpu_capability().starts_with("AVX");
  return kHasAvx2 && x.is_cpu() && x.scalar_type() == at::kFloat && x.is_contiguous() &&
         !at::autocast::is_autocast_enabled(at::kCPU);
}

// Runs the work on LibTorch's threads. at::parallel_for would use them only in code that is compiled with
// LibTorch's OpenMP.
void in_parallel(int64_t count, const std::function<void(int64_t index)>& work) {
  const at::Tensor indices = at::arange(count);
  at::TensorIteratorConfig().add_const_input(indices).build().for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t size, int64_t /*rows*/) {
        for (int64_t i = 0; i < size; ++i) work(*reinterpret_cast<const int64_t*>(data[0]) + i);
      },
      /*grain_size=*/1);
}

// Each thread reads all weights and keeps a gradient of them, which pays only for many rows and few weights.
bool suits_projection(const at::Tensor& x, const Affine& layer) {
  constexpr int64_t kLeastRows = 64;
  constexpr int64_t kMostWeights = 1 << 18;
  const at::Tensor& weight = layer.weight;
  return suits_kernels(x) && suits_kernels(weight) && !layer.bias.defined() && weight.dim() == 2 &&
         x.size(-1) == weight.size(1) && weight.size(0) % kTile == 0 && weight.size(1) % kTile == 0 &&
         weight.numel() <= kMostWeights && x.numel() / x.size(-1) >= kLeastRows * at::get_num_threads();
}

// Calls back for each thread's share of the rows, with its number and its first row.
void for_shares(Before before, const at::Tensor& x, const at::Tensor& gain, const at::Tensor& weight,
                const std::function<void(const kernels::Projection&, int64_t, int64_t)>& work) {
  const int64_t shares = at::get_num_threads();
  const int64_t inputs = weight.size(1);
  const int64_t rows = x.numel() / inputs;
  const at::Tensor scratch = at::empty({shares, kernels::kChunk, inputs}, x.options());
  in_parallel(shares, [&](int64_t share) {
    const int64_t first = rows * share / shares;
    work({before, (rows * (share + 1) / shares) - first, inputs, weight.size(0),
          x.const_data_ptr<float>() + (first * inputs),
          gain.defined() ? gain.const_data_ptr<float>() : nullptr, weight.const_data_ptr<float>(),
          scratch.data_ptr<float>() + (share * scratch.stride(0))},
         share, first);
  });
}

struct FusedLinear : torch::autograd::Function<FusedLinear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& norm, Before before) {
    const at::Tensor gain = norm.value_or(at::Tensor());
    context->save_for_backward({x, gain, weight});
    context->saved_data["before"] = static_cast<int>(before);
    std::vector<int64_t> shape = x.sizes().vec();
    shape.back() = weight.size(0);
    at::Tensor y = at::empty(shape, x.options());
    for_shares(before, x, gain, weight,
               [&](const kernels::Projection& layer, int64_t /*share*/, int64_t first) {
                 best_kernels().project(layer, y.data_ptr<float>() + (first * layer.outputs));
               });
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const auto& [x, gain, weight] = std::tie(saved[0], saved[1], saved[2]);
    const at::Tensor dy = gradients.front().contiguous();
    const at::Tensor dx = at::empty_like(x);
    // For each share, the weight's gradient and a last row for the gain's.
    const at::Tensor parts =
        at::empty({at::get_num_threads(), weight.size(0) + 1, weight.size(1)}, x.options());
    for_shares(static_cast<Before>(context->saved_data["before"].toInt()), x, gain, weight,
               [&](const kernels::Projection& layer, int64_t share, int64_t first) {
                 float* part = parts.data_ptr<float>() + (share * parts.stride(0));
                 best_kernels().project_backward(layer, dy.const_data_ptr<float>() + (first * layer.outputs),
                                                 dx.data_ptr<float>() + (first * layer.inputs),
                                                 part + (layer.outputs * layer.inputs), part);
               });
    const at::Tensor sum = parts[0];
    for (int64_t share = 1; share < parts.size(0); ++share) sum.add_(parts[share]);
    return {dx, sum.slice(0, 0, -1), gain.defined() ? sum[-1] : at::Tensor(), {}};
  }
};

// Calls back for each head of each sequence, with its offsets in the input and in the output.
void for_heads(const at::Tensor& qkv, int64_t heads,
               const std::function<void(const kernels::Head&, int64_t, int64_t)>& work) {
  const kernels::Head head{qkv.size(1), qkv.size(2) / 3 / heads, qkv.size(2) / 3};
  in_parallel(qkv.size(0) * heads, [&](int64_t index) {
    const int64_t sequence = index / heads * head.time * head.all_widths;
    const int64_t within = index % heads * head.width;
    work(head, (3 * sequence) + within, sequence + within);
  });
}

// LibTorch's kernel works in blocks of 512 keys, so on short sequences it computes the masked half as well.
// This one skips that half.
struct Attention : torch::autograd::Function<Attention> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& qkv, int64_t heads) {
    context->save_for_backward({qkv});
    context->saved_data["heads"] = heads;
    at::Tensor y = at::empty({qkv.size(0), qkv.size(1), qkv.size(2) / 3}, qkv.options());
    for_heads(qkv, heads, [&](const kernels::Head& head, int64_t in, int64_t out) {
      best_kernels().attend(head, qkv.const_data_ptr<float>() + in, y.data_ptr<float>() + out);
    });
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const at::Tensor qkv = context->get_saved_variables().front();
    const at::Tensor dy = gradients.front().contiguous();
    const at::Tensor dqkv = at::empty_like(qkv);
    for_heads(qkv, context->saved_data["heads"].toInt(),
              [&](const kernels::Head& head, int64_t in, int64_t out) {
                best_kernels().attend_backward(head, qkv.const_data_ptr<float>() + in,
                                               dy.const_data_ptr<float>() + out, dqkv.data_ptr<float>() + in);
              });
    return {dqkv, {}};
  }
};

}  // namespace

at::Tensor linear(const at::Tensor& x, const Affine& layer) {
  if (suits_projection(x, layer))
    return FusedLinear::apply(x, layer.weight, std::optional<at::Tensor>(), Before::kNothing);
  return at::linear(x, layer.weight, layer.bias);
}

at::Tensor norm_then_linear(const at::Tensor& x, const Affine& norm, const Affine& layer) {
  if (suits_projection(x, layer) && suits_kernels(norm.weight) && norm.weight.sizes().equals({x.size(-1)}) &&
      !norm.bias.defined())
    return FusedLinear::apply(x, layer.weight, std::optional(norm.weight), Before::kNorm);
  return at::linear(at::layer_norm(x, x.size(-1), norm.weight, norm.bias), layer.weight, layer.bias);
}

at::Tensor gelu_then_linear(const at::Tensor& x, const Affine& layer) {
  if (suits_projection(x, layer))
    return FusedLinear::apply(x, layer.weight, std::optional<at::Tensor>(), Before::kGelu);
  return at::linear(at::gelu(x), layer.weight, layer.bias);
}

at::Tensor causal_attention(const at::Tensor& qkv, int64_t heads, double dropout) {
  const int64_t time = qkv.size(1);
  const int64_t width = qkv.size(2) / 3 / heads;
  if (suits_kernels(qkv) && dropout == 0 && time % kTile == 0 && time <= kernels::kMostTime &&
      width % kTile == 0 && width <= kernels::kMostWidth)
    return Attention::apply(qkv, heads);
  // Query, key and value, each [batch, heads, time, width].
  std::vector<at::Tensor> parts = qkv.unflatten(2, {3, heads, width}).unbind(2);
  for (at::Tensor& part : parts) part = part.transpose(1, 2);
  return at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, dropout, /*is_causal=*/true)
      .transpose(1, 2)
      .flatten(2);
}

}  // namespace run::recipes
