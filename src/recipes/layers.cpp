#include "recipes/layers.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <torch/csrc/autograd/custom_function.h>

#include "recipes/kernels.hpp"

namespace run::recipes {
namespace {

using kernels::kTile;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

bool suits_kernels(const at::Tensor& x) {
  static const bool kHasAvx2 = at::get_cpu_capability().starts_with("AVX");
  return kHasAvx2 && x.is_cpu() && x.scalar_type() == at::kFloat && x.is_contiguous();
}

// On LibTorch's threads. at::parallel_for would use them only in code that is compiled with its OpenMP.
void in_parallel(int64_t count, int64_t at_least, const std::function<void(int64_t, int64_t)>& work) {
  const at::Tensor indices = at::arange(count);
  at::TensorIteratorConfig().add_const_input(indices).build().for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t size, int64_t /*rows*/) {
        work(*reinterpret_cast<const int64_t*>(data[0]), size);
      },
      at_least);
}

// Calls back with the offset and length of each thread's stretch.
void for_stretches(const at::Tensor& x, const std::function<void(int64_t, int64_t)>& work) {
  const int64_t row = x.size(-1);
  in_parallel(x.numel() / row, 1 + (4096 / row),
              [&](int64_t first, int64_t rows) { work(first * row, rows * row); });
}

struct Gelu : torch::autograd::Function<Gelu> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x) {
    context->save_for_backward({x});
    at::Tensor y = at::empty_like(x);
    for_stretches(x, [&](int64_t at, int64_t length) {
      kernels::gelu(x.const_data_ptr<float>() + at, y.data_ptr<float>() + at, length);
    });
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const at::Tensor x = context->get_saved_variables().front();
    const at::Tensor dy = gradients.front().contiguous();
    const at::Tensor dx = at::empty_like(x);
    for_stretches(x, [&](int64_t at, int64_t length) {
      kernels::gelu_backward(x.const_data_ptr<float>() + at, dy.const_data_ptr<float>() + at,
                             dx.data_ptr<float>() + at, length);
    });
    return {dx};
  }
};

// Calls back for each head of each sequence, with its offsets in the input and in the output.
void for_heads(const at::Tensor& qkv, int64_t heads,
               const std::function<void(const kernels::Head&, int64_t, int64_t)>& work) {
  const kernels::Head head{qkv.size(1), qkv.size(2) / 3 / heads, qkv.size(2) / 3};
  in_parallel(qkv.size(0) * heads, 1, [&](int64_t first, int64_t count) {
    for (int64_t index = first; index < first + count; ++index) {
      const int64_t sequence = index / heads * head.time * head.all_widths;
      const int64_t within = index % heads * head.width;
      work(head, (3 * sequence) + within, sequence + within);
    }
  });
}

// LibTorch's kernel works in blocks of 512 keys, so on short sequences it computes the masked half as well.
struct Attention : torch::autograd::Function<Attention> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& qkv, int64_t heads) {
    context->save_for_backward({qkv});
    context->saved_data["heads"] = heads;
    at::Tensor y = at::empty({qkv.size(0), qkv.size(1), qkv.size(2) / 3}, qkv.options());
    for_heads(qkv, heads, [&](const kernels::Head& head, int64_t in, int64_t out) {
      kernels::attend(head, qkv.const_data_ptr<float>() + in, y.data_ptr<float>() + out);
    });
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const at::Tensor qkv = context->get_saved_variables().front();
    const at::Tensor dy = gradients.front().contiguous();
    const at::Tensor dqkv = at::zeros_like(qkv);
    for_heads(qkv, context->saved_data["heads"].toInt(),
              [&](const kernels::Head& head, int64_t in, int64_t out) {
                kernels::attend_backward(head, qkv.const_data_ptr<float>() + in,
                                         dy.const_data_ptr<float>() + out, dqkv.data_ptr<float>() + in);
              });
    return {dqkv, {}};
  }
};

}  // namespace

at::Tensor gelu(const at::Tensor& x) {
  return suits_kernels(x) && x.size(-1) % kTile == 0 ? Gelu::apply(x) : at::gelu(x);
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
