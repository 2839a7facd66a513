// SyncBatchNorm. LibTorch has kernels for it only on CUDA, so this uses operations that every device has.

#include <fmt/ranges.h>
#include <torch/csrc/autograd/custom_function.h>

#include "base/error.hpp"
#include "run/trainer.hpp"

namespace run {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Statistics {
  at::Tensor count;  // the number of values in each channel
  at::Tensor mean;
  at::Tensor variance;
};

// The ranks add up sums and sums of squares, which is exact enough in doubles.
Statistics statistics_of(const at::Tensor& x, const Group& group) {
  const int64_t count = x.numel() / x.size(1);
  const at::Tensor sums = at::zeros({3, x.size(1)}, x.options().dtype(at::kDouble));
  if (count > 0) {
    const auto [mean, variance] = at::batch_norm_update_stats(x, {}, {}, 0);
    const at::Tensor exact = mean.to(at::kDouble);
    sums.copy_(at::stack({at::ones_like(exact), exact, exact.square() + variance}) * count);
  }
  group.all_reduce(sums);
  const at::Tensor total = sums[0].clamp_min(1);
  const at::Tensor mean = sums[1] / total;
  return {total, mean, ((sums[2] / total) - mean.square()).clamp_min(0)};
}

struct HeldGroup : torch::CustomClassHolder {
  explicit HeldGroup(Group held) : group(std::move(held)) {}
  Group group;
};

// Normalises with the given statistics. The gradient treats them as the statistics of all ranks' inputs.
struct Normalise : torch::autograd::Function<Normalise> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const Statistics& statistics, double eps,
                            const Group& group) {
    const at::Tensor mean = statistics.mean.to(x.scalar_type());
    const at::Tensor variance = statistics.variance.to(x.scalar_type());
    context->save_for_backward({x, weight, mean, variance, statistics.count.to(x.scalar_type())});
    context->saved_data["eps"] = eps;
    context->saved_data["group"] = c10::IValue::make_capsule(c10::make_intrusive<HeldGroup>(group));
    return at::batch_norm(x, weight, bias, mean, variance, /*training=*/false, 0, eps,
                          /*cudnn_enabled=*/false);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const auto& [x, weight, mean, variance, count] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    const at::Tensor& dy = gradients[0];
    const double eps = context->saved_data["eps"].toDouble();
    const at::Tensor inverse = (variance + eps).rsqrt();

    // This rank's sums of dy times the normalised x, and of dy: the gradients of weight and bias.
    at::Tensor own = at::zeros({2, x.size(1)}, x.options());
    if (x.numel() > 0) {
      const auto [none, by_weight, by_bias] = at::native_batch_norm_backward(
          dy, x, weight, {}, {}, mean, inverse, /*train=*/true, eps, {false, true, true});
      own = at::stack({by_weight, by_bias});
    }
    const at::Tensor means = own / count;
    static_cast<HeldGroup&>(*context->saved_data["group"].toCapsule()).group.all_reduce(means);

    std::vector<int64_t> shape(static_cast<size_t>(x.dim()), 1);
    shape[1] = x.size(1);
    const at::Tensor gain = weight * inverse;
    const at::Tensor dx = (x - mean.view(shape))
                              .mul_((-gain * inverse * means[0]).view(shape))
                              .sub_((gain * means[1]).view(shape))
                              .addcmul_(dy, gain.view(shape));
    return {dx, own[0], own[1], {}, {}, {}};
  }
};

}  // namespace

SyncBatchNormImpl::SyncBatchNormImpl(Group group, int64_t channels, double eps, double momentum)
    : weight(register_parameter("weight", at::ones({channels}))),
      bias(register_parameter("bias", at::zeros({channels}))),
      running_mean(register_buffer("running_mean", at::zeros({channels}))),
      running_var(register_buffer("running_var", at::ones({channels}))),
      num_batches_tracked(register_buffer("num_batches_tracked", at::zeros({}, at::kLong))),
      group_(std::move(group)),
      eps_(eps),
      momentum_(momentum) {}

at::Tensor SyncBatchNormImpl::forward(const at::Tensor& input) {
  if (input.dim() < 2 || input.size(1) != weight.size(0)) {
    throw Error(
        fmt::format("SyncBatchNorm of {} channels got an input of {}", weight.size(0), input.sizes().vec()),
        "the channels are the second dimension");
  }
  if (is_training()) num_batches_tracked.add_(1);
  const bool alone = group_.backend() == "none" && input.numel() > input.size(1);
  if (!is_training() || alone)
    return at::batch_norm(input, weight, bias, running_mean, running_var, is_training(), momentum_, eps_,
                          /*cudnn_enabled=*/true);

  const at::ScalarType type = at::promote_types(input.scalar_type(), at::kFloat);
  const at::Tensor x = input.to(type);
  const Statistics all = statistics_of(x.detach(), group_);
  running_mean.lerp_(all.mean.to(running_mean.scalar_type()), momentum_);
  running_var.lerp_((all.variance * all.count / (all.count - 1).clamp_min(1)).to(running_var.scalar_type()),
                    momentum_);
  return Normalise::apply(x, weight.to(type), bias.to(type), all, eps_, group_).to(input.scalar_type());
}

}  // namespace run
