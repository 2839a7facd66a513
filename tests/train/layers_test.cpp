#include "recipes/layers.hpp"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/function.h>
#include <torch/types.h>

#include <cmath>

namespace run::recipes {
namespace {

using Tensors = std::vector<at::Tensor>;
using Layer = std::function<at::Tensor(const Tensors&)>;

// In float64 the layers are LibTorch's own.
void expect_as_in_float64(const Layer& layer, const Tensors& inputs, double tolerance) {
  Tensors x;
  Tensors exact_x;
  for (const at::Tensor& input : inputs) {
    x.push_back(input.clone().requires_grad_());
    exact_x.push_back(input.to(at::kDouble).requires_grad_());
  }
  const at::Tensor y = layer(x);
  const at::Tensor exact_y = layer(exact_x);
  const at::Tensor dy = torch::randn_like(y.transpose(0, -1).contiguous()).transpose(0, -1);
  y.backward(dy);
  exact_y.backward(dy.to(at::kDouble));
  const auto error = [](const at::Tensor& one, const at::Tensor& exact) {
    return ((one - exact).abs().max() / exact.abs().max()).item<double>();
  };
  EXPECT_LT(error(y, exact_y), tolerance) << y.sizes();
  for (size_t i = 0; i < x.size(); ++i)
    EXPECT_LT(error(x[i].grad(), exact_x[i].grad()), tolerance) << y.sizes() << " input " << i;
}

at::Tensor plain(const Tensors& x) { return linear(x[0], {x[1]}); }
at::Tensor after_gelu(const Tensors& x) { return gelu_then_linear(x[0], {x[1]}); }
at::Tensor after_norm(const Tensors& x) { return norm_then_linear(x[0], {x[2]}, {x[1]}); }

// Enough for the kernels to be used.
int64_t many_rows() { return int64_t{64} * at::get_num_threads(); }

TEST(Layers, LinearOnesAreLibTorchsAtEveryShape) {
  torch::manual_seed(0);
  for (const int64_t rows : {int64_t{1}, many_rows(), (4 * many_rows()) + 3, (6 * many_rows()) + 1}) {
    for (const int64_t inputs : {7, 16, 48, 96, 272}) {
      for (const int64_t outputs : {16, 65, 112, 160}) {
        const at::Tensor x = torch::randn({1, rows, inputs}) + 1;
        const at::Tensor weight = torch::randn({outputs, inputs});
        expect_as_in_float64(plain, {x, weight}, 2e-6);
        expect_as_in_float64(after_gelu, {x, weight}, 2e-6);
        expect_as_in_float64(after_norm, {x, weight, torch::randn({inputs})}, 2e-6);
      }
    }
  }
}

TEST(Layers, GeluIsRightForEachValue) {
  for (const double range : {15.0, 1e30}) {
    const at::Tensor x = torch::linspace(-range, range, many_rows() * 512).view({-1, 16});
    EXPECT_TRUE(
        after_gelu({x, torch::eye(16)}).to(at::kDouble).allclose(at::gelu(x.to(at::kDouble)), 1e-6, 1e-6));
  }
}

TEST(Layers, NormIsRightForRowsThatHardlyVary) {
  torch::manual_seed(0);
  const at::Tensor x = (torch::randn({many_rows(), 32}) * 0.003) + 1;
  expect_as_in_float64(after_norm, {x, torch::eye(32), torch::ones({32})}, 1e-4);
}

TEST(Layers, UseTheKernelsUnlessThereIsABiasOrAnAutocast) {
  if (!at::get_cpu_capability().starts_with("AVX")) GTEST_SKIP() << "this CPU has no AVX2";
  const at::Tensor x = torch::randn({many_rows(), 16}).requires_grad_();
  const auto is_ours = [&](const Affine& layer) {
    return linear(x, layer).grad_fn()->name().find("Projection") != std::string::npos;
  };
  EXPECT_TRUE(is_ours({torch::eye(16)}));
  EXPECT_FALSE(is_ours({torch::eye(16), torch::ones({16})}));
  at::autocast::set_autocast_enabled(at::kCPU, true);
  EXPECT_FALSE(is_ours({torch::eye(16)}));
  at::autocast::set_autocast_enabled(at::kCPU, false);
}

TEST(Layers, AttentionIsLibTorchsAtEveryShape) {
  torch::manual_seed(0);
  for (const int64_t time : {1, 16, 24, 48, 256, 272}) {
    for (const int64_t width : {8, 16, 48, 128, 144}) {
      for (const int64_t heads : {1, 3}) {
        expect_as_in_float64([&](const Tensors& x) { return causal_attention(x[0], heads, 0); },
                             {torch::randn({heads, time, 3 * heads * width})}, 2e-6);
      }
    }
  }
}

TEST(Layers, AttentionThatIsNearlyCertainDoesNotOverflow) {
  torch::manual_seed(0);
  expect_as_in_float64([](const Tensors& x) { return causal_attention(x[0], 2, 0); },
                       {torch::randn({2, 32, 96}) * 10}, 1e-4);
}

TEST(Layers, PassOnWhatIsNotANumber) {
  const at::Tensor x = torch::randn({many_rows(), 16, 48});
  x[0][3][20] = NAN;  // in a key
  const Tensors inputs{x, torch::ones({16, 48}), torch::ones({48})};
  for (const Layer layer : {plain, after_gelu, after_norm})
    EXPECT_TRUE(layer(inputs).isnan().all(2).equal(x.isnan().any(2)));
  EXPECT_TRUE(causal_attention(x, 1, 0)[0].slice(0, 3).isnan().all().item<bool>());
}

}  // namespace
}  // namespace run::recipes
