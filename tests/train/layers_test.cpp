#include "recipes/layers.hpp"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/function.h>
#include <torch/types.h>

#include <cmath>

#include "recipes/gpt.hpp"

namespace run::recipes {
namespace {

using Tensors = std::vector<at::Tensor>;
using Layer = std::function<at::Tensor(const Tensors&)>;

double error_of(const at::Tensor& one, const at::Tensor& exact) {
  return ((one - exact).abs().max() / exact.abs().max()).item<double>();
}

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
  EXPECT_LT(error_of(y, exact_y), tolerance) << y.sizes();
  for (size_t i = 0; i < x.size(); ++i)
    EXPECT_LT(error_of(x[i].grad(), exact_x[i].grad()), tolerance) << y.sizes() << " input " << i;
}

// Bare braces would find at::linear.
at::Tensor plain(const Tensors& x) { return linear(x[0], Affine{x[1]}); }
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

TEST(Layers, AddUpTheGradientsOfAnyNumberOfThreads) {
  torch::manual_seed(0);
  const int before = at::get_num_threads();
  for (const int threads : {1, 3, 8}) {
    at::set_num_threads(threads);
    expect_as_in_float64(
        after_norm, {torch::randn({many_rows() + 2, 32}), torch::randn({48, 32}), torch::randn({32})}, 2e-6);
  }
  at::set_num_threads(before);
}

TEST(Layers, GeluIsRightForEachValue) {
  for (const double range : {15.0, 1e30}) {
    const at::Tensor x = torch::linspace(-range, range, many_rows() * 512).view({-1, 16}).requires_grad_();
    const at::Tensor exact_x = x.detach().to(at::kDouble).requires_grad_();
    const at::Tensor y = after_gelu({x, torch::eye(16)});
    const at::Tensor exact_y = at::gelu(exact_x);
    y.sum().backward();
    exact_y.sum().backward();
    EXPECT_TRUE(y.to(at::kDouble).allclose(exact_y, 1e-6, 1e-6));
    EXPECT_TRUE(x.grad().to(at::kDouble).allclose(exact_x.grad(), 1e-6, 1e-6));
  }
}

TEST(Layers, NormIsRightForRowsThatHardlyVary) {
  torch::manual_seed(0);
  const at::Tensor x = (torch::randn({many_rows(), 32}) * 0.003) + 1;
  expect_as_in_float64(after_norm, {x, torch::eye(32), torch::ones({32})}, 1e-4);
}

TEST(Layers, UseTheKernelsUnlessThereIsABiasOrAnAutocast) {
  if (!at::get_cpu_capability().starts_with("AVX")) GTEST_SKIP() << "this CPU has no AVX2";
  const at::Tensor x = torch::randn({many_rows(), 16, 48}).requires_grad_();
  const auto is_ours = [](const at::Tensor& y) {
    return y.grad_fn()->name().find("recipes") != std::string::npos;
  };
  const Tensors inputs{x, torch::eye(48), torch::ones({48})};
  for (const bool autocast : {true, false}) {
    at::autocast::set_autocast_enabled(at::kCPU, autocast);
    for (const Layer layer : {plain, after_gelu, after_norm}) EXPECT_NE(is_ours(layer(inputs)), autocast);
    EXPECT_NE(is_ours(causal_attention(x, 1, 0)), autocast);
  }
  EXPECT_FALSE(is_ours(linear(x, Affine{torch::eye(48), torch::ones({48})})));
}

TEST(Layers, RefuseANormOfAnotherWidth) {
  EXPECT_THROW(after_norm({torch::ones({many_rows(), 32}), torch::eye(32), torch::ones({16})}), c10::Error);
}

// With a vocabulary that lets the tied embedding through the kernels too, and two batches to a step.
TEST(Layers, GiveAWholeGptTheGradientsOfFloat64) {
  const auto gradients = [](at::ScalarType type) {
    torch::manual_seed(0);
    Gpt gpt(
        {.vocabulary = 32, .context = 16, .layers = 2, .heads = 2, .width = 32, .dropout = 0, .bias = false});
    gpt.to(type);
    for (const at::Tensor& tokens : torch::randint(32, {2, many_rows() / 8, 17}).unbind()) {
      const at::Tensor logits = gpt.forward(tokens.slice(1, 0, -1));
      at::cross_entropy_loss(logits.flatten(0, 1), tokens.slice(1, 1).flatten()).backward();
    }
    return gpt.named_parameters();
  };
  const auto ours = gradients(at::kFloat);
  for (const auto& exact : gradients(at::kDouble))
    EXPECT_LT(error_of(ours[exact.key()].grad(), exact->grad()), 1e-5) << exact.key();
}

TEST(Layers, AttentionIsLibTorchsAtEveryShape) {
  torch::manual_seed(0);
  for (const int64_t time : {1, 16, 24, 48, 256, 272}) {
    for (const int64_t width : {8, 16, 48, 128, 144}) {
      for (const int64_t heads : {1, 3}) {
        expect_as_in_float64([&](const Tensors& x) { return causal_attention(x[0], heads, 0); },
                             {torch::randn({2, time, 3 * heads * width})}, 2e-6);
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
