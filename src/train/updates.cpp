#include "train/updates.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/record_function.h>
#include <fmt/format.h>

#include <cmath>

#include "protocol/client.hpp"
#include "train/order.hpp"
#include "train/session_impl.hpp"

namespace run::train {
namespace {

NamedTensors trained_in(const torch::nn::Module& model) {
  NamedTensors trained = state_of(model);
  std::erase_if(trained, [](const NamedTensor& named) { return !named.tensor.requires_grad(); });
  if (trained.empty())
    throw Error("the model has no parameters to train",
                "register its layers with register_module, and do not freeze them all");
  return trained;
}

std::vector<at::Tensor> tensors_in(const NamedTensors& named) {
  std::vector<at::Tensor> tensors(named.size());
  std::ranges::transform(named, tensors.begin(), &NamedTensor::tensor);
  return tensors;
}

bool has_sync_batch_norm(const torch::nn::Module& model) {
  return model.as<SyncBatchNormImpl>() != nullptr ||
         std::ranges::any_of(model.children(), [](const auto& child) { return has_sync_batch_norm(*child); });
}

}  // namespace

Updates::Updates(Runner& runner)
    : runner_(runner),
      session_(runner.session()),
      settings_(session_.impl().settings),
      batch_size_(settings_.integer("train.batch_size")),
      share_(batch_size_ / session_.world_size()),
      parts_(session_.impl().accumulation()),
      scales_loss_(settings_.text("train.precision") == "fp16"),
      parameters_(trained_in(runner.model())),
      buffers_(settings_.flag("train.sync_buffers") ? buffers_of(runner.model()) : NamedTensors()),
      gradients_(tensors_in(parameters_), session_.world(), settings_.bytes("train.bucket_size"),
                 /*overlap=*/!has_sync_batch_norm(runner.model())),
      optimizer_(parameters_, settings_),
      averages_(session_.world()) {}

int64_t Updates::parameter_count() const {
  int64_t count = 0;
  for (const NamedTensor& named : parameters_) count += named.tensor.numel();
  return count;
}

std::pair<int64_t, int64_t> Updates::part_of_share(int64_t part) const {
  const int64_t first = share_ * part / parts_;
  return {first, (share_ * (part + 1) / parts_) - first};
}

void Updates::begin(const Dataset& data, const Position& now, int64_t last_step) {
  last_step_ = last_step;
  checked_step_ = now.step;
  const auto seed = static_cast<uint64_t>(session_.seed());
  const auto read = [this, &data, seed,
                     order = SampleOrder(data.size(), seed, settings_.flag("train.shuffle")),
                     start = now.samples + (session_.rank() * share_)](int64_t index) {
    const auto [first, count] = part_of_share(index % parts_);
    int64_t position = start + (index / parts_ * batch_size_) + first;
    at::Generator random = at::detail::createCPUGenerator(mix(~seed, static_cast<uint64_t>(position)));
    std::vector<int64_t> indices(static_cast<size_t>(count));
    for (int64_t& sample : indices) sample = order.at(position++);
    return runner_.checked(data.get_augmented(indices, random), count);
  };
  loader_ = runner_.load(data, read, std::min(last_step - now.step, INT64_MAX / parts_) * parts_);
}

void Updates::step(Position& now) {
  RECORD_USER_SCOPE("step");
  session_.seed_rank(now.step);
  averages_.clear();
  at::Tensor loss;
  for (int64_t part = 0; part < parts_; ++part) {
    const int64_t samples = part_of_share(part).second;
    const Result result = runner_.forward(loader_->next());
    for (const auto& [name, metric] : result.metrics) averages_.add(name, metric, samples);
    const at::Tensor weighted = result.loss * (static_cast<double>(samples) / static_cast<double>(share_));
    loss = loss.defined() ? loss + weighted.detach() : weighted.detach();
    const at::Tensor scaled = scales_loss_ ? weighted * now.loss_scale.value : weighted;
    if (part + 1 < parts_) gradients_.accumulate(scaled);
    if (part + 1 == parts_) gradients_.compute(scaled);
  }
  losses_.push_back(loss);
  ++now.step;
  now.samples += batch_size_;
  if (unscale_and_clip(now)) optimizer_.update(now.step, last_step_);
  broadcast_all(session_.world(), buffers_);
}

// Returns false if the scaled gradients have overflowed. All ranks get the same result.
bool Updates::unscale_and_clip(Position& now) {
  const double max_norm = settings_.number("optimizer.grad_clip");
  if (max_norm == 0 && !scales_loss_) return true;
  const double scale = scales_loss_ ? now.loss_scale.value : 1.0;
  norm_ = gradients_.norm() / scale;
  if (scales_loss_) {
    const bool overflowed = !std::isfinite(norm_.item<double>());
    now.loss_scale.update(overflowed);
    if (overflowed) norm_.reset();
    if (overflowed && scale <= LossScale::kSmallest) {
      throw protocol::Diverged(
          fmt::format("training has diverged: at step {} no loss scale gives a finite gradient", now.step),
          "resume with train.precision=bf16, or a lower optimizer.lr");
    }
    if (overflowed) return false;
  }
  gradients_.multiply((max_norm > 0 ? (max_norm / (norm_ + 1e-6)).clamp_max(1.0) : at::ones_like(norm_)) /
                      scale);
  return true;
}

std::optional<std::string> Updates::find_divergence() {
  if (losses_.empty()) return std::nullopt;
  const at::Tensor totals = at::stack(std::exchange(losses_, {})).to(session_.device(), at::kDouble);
  session_.world().all_reduce(totals);
  const at::Tensor on_host = totals.cpu();
  for (const double total :
       std::span(on_host.const_data_ptr<double>(), static_cast<size_t>(on_host.numel()))) {
    loss_ = total / session_.world_size();
    ++checked_step_;
    if (!std::isfinite(loss_))
      return fmt::format("the loss is {} at step {}", std::isnan(loss_) ? NAN : loss_, checked_step_);
  }
  return std::nullopt;
}

Metrics Updates::metrics(const Position& now) {
  Metrics metrics = averages_.means();
  metrics.merge(optimizer_.rates(now.step, last_step_));
  if (norm_.defined()) metrics.emplace("grad_norm", norm_.item<double>());
  if (scales_loss_) metrics.emplace("loss_scale", now.loss_scale.value);
  return metrics;
}

}  // namespace run::train
