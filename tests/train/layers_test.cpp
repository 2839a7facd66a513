#include "recipes/layers.hpp"

#include <gtest/gtest.h>
#include <torch/types.h>

#include <cmath>

namespace run::recipes {
namespace {

using Layer = std::function<at::Tensor(const at::Tensor&)>;

// In float64 the layers are LibTorch's own.
void expect_as_in_float64(const Layer& layer, const at::Tensor& input, double tolerance) {
  const at::Tensor x = input.clone().requires_grad_();
  const at::Tensor exact_x = input.to(at::kDouble).requires_grad_();
  const at::Tensor y = layer(x);
  const at::Tensor exact_y = layer(exact_x);
  const at::Tensor dy = torch::randn_like(y.transpose(0, -1).contiguous()).transpose(0, -1);
  y.backward(dy);
  exact_y.backward(dy.to(at::kDouble));
  const auto error = [](const at::Tensor& one, const at::Tensor& exact) {
    return ((one - exact).abs() / (1 + exact.abs())).max().item<double>();
  };
  EXPECT_LT(error(y, exact_y), tolerance) << input.sizes();
  EXPECT_LT(error(x.grad(), exact_x.grad()), tolerance) << input.sizes();
}

TEST(Layers, GeluIsLibTorchs) {
  torch::manual_seed(0);
  expect_as_in_float64(gelu, torch::linspace(-15, 15, 48048).view({-1, 48}), 1e-6);
  expect_as_in_float64(gelu, torch::randn({1, 16}) * 1e30, 1e-6);
  expect_as_in_float64(gelu, torch::randn({3, 7}), 1e-6);
}

TEST(Layers, AttentionIsLibTorchsAtEveryShape) {
  torch::manual_seed(0);
  for (const int64_t time : {1, 16, 24, 48, 256, 272}) {
    for (const int64_t width : {8, 16, 48, 128, 144}) {
      for (const int64_t heads : {1, 3}) {
        expect_as_in_float64([&](const at::Tensor& x) { return causal_attention(x, heads, 0); },
                             torch::randn({heads, time, 3 * heads * width}), 1e-5);
      }
    }
  }
}

TEST(Layers, AttentionThatIsNearlyCertainDoesNotOverflow) {
  torch::manual_seed(0);
  expect_as_in_float64([](const at::Tensor& x) { return causal_attention(x, 2, 0); },
                       torch::randn({2, 32, 96}) * 10, 5e-3);
}

TEST(Layers, PassOnWhatIsNotANumber) {
  const at::Tensor x = torch::randn({1, 16, 48});
  x[0][3][20] = NAN;  // in a key
  EXPECT_TRUE(recipes::gelu(x).isnan().equal(x.isnan()));
  EXPECT_TRUE(causal_attention(x, 1, 0)[0].slice(0, 3).isnan().all().item<bool>());
}

}  // namespace
}  // namespace run::recipes
