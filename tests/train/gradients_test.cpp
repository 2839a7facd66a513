#include "train/gradients.hpp"

#include <gtest/gtest.h>
#include <torch/types.h>

#include "train/connect.hpp"

namespace run::train {
namespace {

Group alone() { return Group(std::make_shared<Group::Impl>(Group::Impl{0, 1, c10::kCPU})); }

at::Tensor matrix() { return torch::randn({8, 8}, torch::requires_grad()); }

TEST(Gradients, BucketsLeaveWhileTheBackwardPassRuns) {
  const std::vector layers{matrix(), matrix(), matrix()};
  Gradients gradients(layers, alone(), static_cast<int64_t>(layers[0].nbytes()));
  const at::Tensor hidden = torch::ones({1, 8}).mm(layers[0]);
  size_t sent_before_first_layer = 0;
  hidden.register_hook([&](const at::Tensor&) { sent_before_first_layer = gradients.buckets_sent(); });
  gradients.compute(hidden.mm(layers[1]).mm(layers[2]).sum());
  EXPECT_EQ(sent_before_first_layer, 2);
}

TEST(Gradients, AreRightForTiedUnusedAndTransposedParameters) {
  const at::Tensor tied = matrix();
  const at::Tensor unused = matrix();
  const at::Tensor transposed = torch::randn({8, 3}).t().requires_grad_();
  Gradients gradients({tied, unused, transposed}, alone(), 1);
  for (int step = 0; step < 2; ++step)
    gradients.compute((2 * tied).sum() + tied.sum() + transposed.square().sum());
  EXPECT_TRUE(tied.grad().equal(torch::full({8, 8}, 3.0)));
  EXPECT_FALSE(unused.grad().defined());
  EXPECT_TRUE(transposed.grad().allclose(2 * transposed));
  EXPECT_EQ(gradients.buckets_sent(), 3);
}

TEST(Gradients, AccumulateWithoutSendingAndHaveAJointNorm) {
  const at::Tensor a = torch::zeros({1}, torch::requires_grad());
  const at::Tensor b = torch::zeros({1}, torch::requires_grad());
  Gradients gradients({a, b}, alone(), 1);
  for (int step = 0; step < 2; ++step) {
    gradients.accumulate((a + (4 * b)).sum());
    EXPECT_EQ(gradients.buckets_sent(), 0);
    gradients.compute((2 * a).sum());
    EXPECT_EQ(gradients.buckets_sent(), 2);
    EXPECT_FLOAT_EQ(b.grad().item<float>(), 4);
    EXPECT_FLOAT_EQ(gradients.norm().item<float>(), 5);
  }
}

TEST(Gradients, HaveAnExactNormInALargeBucket) {
  std::vector<at::Tensor> parameters(100);
  at::Tensor loss = torch::zeros({});
  for (at::Tensor& parameter : parameters) {
    parameter = torch::randn({65'000}, torch::requires_grad());
    loss = loss + (parameter.square().sum() / 2);
  }
  Gradients gradients(parameters, alone(), int64_t{1} << 30);
  gradients.compute(loss);
  EXPECT_NEAR(gradients.norm().item<double>() / at::cat(parameters).to(at::kDouble).norm().item<double>(), 1,
              1e-5);
}

}  // namespace
}  // namespace run::train
