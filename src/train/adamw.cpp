#include "train/adamw.hpp"

#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>

namespace run::train {

AdamW::AdamW(const NamedTensors& parameters, Options options) : options_(options) {
  for (const NamedTensor& named : parameters) {
    const at::ScalarType type = named.tensor.scalar_type();
    const bool decays = named.tensor.dim() >= 2;
    auto batch = std::ranges::find_if(
        batches_, [&](const Batch& one) { return one.type == type && one.decays == decays; });
    if (batch == batches_.end()) batch = batches_.insert(batch, {type, decays});
    batch->parameters.push_back(named.tensor);
    state_.push_back({named.name + ".exp_avg", batch->averages.emplace_back(at::zeros_like(named.tensor))});
    state_.push_back({named.name + ".exp_avg_sq", batch->squares.emplace_back(at::zeros_like(named.tensor))});
  }
}

void AdamW::update(int64_t step, double rate) {
  constexpr double kEpsilon = 1e-8;
  const c10::NoGradGuard no_grad;
  for (const Batch& batch : batches_) {
    std::vector<at::Tensor> gradients;
    gradients.reserve(batch.parameters.size());
    for (const at::Tensor& parameter : batch.parameters) gradients.push_back(parameter.grad());
    const std::vector steps(gradients.size(),
                            at::full({}, step, gradients.front().options().dtype(at::kFloat)));
    at::_fused_adamw_(batch.parameters, gradients, batch.averages, batch.squares, {}, steps, rate,
                      options_.beta1, options_.beta2, batch.decays ? options_.weight_decay : 0.0, kEpsilon,
                      /*amsgrad=*/false, /*maximize=*/false);
  }
}

}  // namespace run::train
