#include "run/trainer.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <set>

#include "base/error.hpp"
#include "config/rules.hpp"
#include "train/adamw.hpp"
#include "train/checkpointer.hpp"
#include "train/gradients.hpp"
#include "train/order.hpp"
#include "train/progress.hpp"
#include "train/schedule.hpp"
#include "train/session_impl.hpp"

namespace run {
namespace {

using train::NamedTensors;

// Parameters, then buffers. A tied one is listed once, under its first name.
NamedTensors state_of(const torch::nn::Module& model) {
  NamedTensors state;
  std::set<const void*> seen;
  for (const auto& list : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& item : list) {
      if (seen.insert(item.value().unsafeGetTensorImpl()).second) state.push_back({item.key(), item.value()});
    }
  }
  return state;
}

// What is due after a step. The last has everything.
struct Cadence {
  explicit Cadence(const config::Config& config)
      : steps(config.integer("train.steps")),
        log_every(config.integer("train.log_every")),
        validate_every(config.integer("train.validate_every")) {
    if (!config.value("checkpoint.every").is_string()) save_every = config.integer("checkpoint.every");
  }

  bool due(int64_t step, int64_t every) const { return step == steps || (every > 0 && step % every == 0); }

  int64_t steps;
  int64_t log_every;
  int64_t validate_every;
  int64_t save_every = 0;
};

}  // namespace

class Trainer::Impl {
 public:
  Impl(Session& session, torch::nn::Module& model, Loss loss)
      : session_(session),
        config_(session.impl().settings),
        model_(model),
        loss_(std::move(loss)),
        seed_(static_cast<uint64_t>(config_.integer("train.seed"))),
        batch_size_(config_.integer("train.batch_size")),
        share_(batch_size_ / session.world_size()) {
    config::check_batch(config_, session.world_size());
    model.to(session.device());
  }

  void pin(const std::string& name, const std::string& value) { pinned_[name] = value; }

  void fit(const Dataset& data, const Dataset& validation) {
    if (data.size() <= 0 || validation.size() <= 0)
      throw Error("the training or the validation data is empty");
    const NamedTensors state = state_of(model_);
    NamedTensors trained = state;
    std::erase_if(trained, [](const train::NamedTensor& named) { return !named.tensor.requires_grad(); });
    if (trained.empty())
      throw Error("the model has no parameters to train", "register its layers with register_module");
    std::vector<at::Tensor> parameters(trained.size());
    std::ranges::transform(trained, parameters.begin(), &train::NamedTensor::tensor);

    train::Gradients gradients(parameters, session_.world(), config_.bytes("train.bucket_size"));
    train::AdamW optimizer(trained, {config_.number("optimizer.beta1"), config_.number("optimizer.beta2"),
                                     config_.number("optimizer.weight_decay")});
    train::Liaison liaison(session_);
    const train::Checkpointer checkpoints(session_, liaison, state, optimizer.state(), pinned_);
    const Cadence cadence(config_);
    const double peak = config_.number("optimizer.lr");
    const train::Schedule schedule{peak, config_.find<double>("optimizer.min_lr").value_or(peak / 10),
                                   config_.integer("optimizer.warmup_steps"), cadence.steps};
    const double max_norm = config_.number("optimizer.grad_clip");
    const train::SampleOrder order(data.size(), seed_);

    print_summary(parameters);
    train::Position now = start(checkpoints, state, cadence.steps);
    train::Progress progress(session_, now.step + 1, cadence.steps);

    model_.train();
    while (now.step < cadence.steps) {
      const at::Tensor loss = forward(data, order, now);
      now = {now.step + 1, now.samples + batch_size_};
      gradients.compute(loss);
      if (max_norm > 0) gradients.clip(max_norm);
      optimizer.update(now.step, schedule.rate(now.step));

      const bool validate = cadence.due(now.step, cadence.validate_every);
      const protocol::Now told = liaison.step(now.step);
      // Only here does the host wait for the device.
      if (validate || cadence.due(now.step, cadence.log_every)) {
        const double mean = mean_loss(loss, now.step);
        std::optional<double> val_loss;
        if (validate) progress.untimed([&] { val_loss = evaluate(validation, &liaison); });
        progress.report(now.step, mean, schedule.rate(now.step), val_loss);
      }
      if (told.checkpoint || cadence.due(now.step, cadence.save_every))
        progress.untimed([&] { checkpoints.save(now); });
      if (told.stop) {
        session_.print(fmt::format("stopped with a checkpoint of step {}", now.step));
        throw train::Stopped();
      }
    }
  }

  double evaluate(const Dataset& data, const train::Liaison* liaison = nullptr) {
    const c10::NoGradGuard no_grad;
    const bool was_training = model_.is_training();
    model_.eval();
    const at::Tensor total = at::zeros({}, at::TensorOptions(session_.device()).dtype(at::kDouble));
    const int64_t end = data.size() * (session_.rank() + 1) / session_.world_size();
    for (int64_t first = data.size() * session_.rank() / session_.world_size(); first < end;
         first += share_) {
      std::vector<int64_t> indices(static_cast<size_t>(std::min(share_, end - first)));
      std::iota(indices.begin(), indices.end(), first);
      total.add_(loss_of(data, indices), std::ssize(indices));
      if (liaison != nullptr) liaison->alive();
    }
    session_.world().all_reduce(total);
    model_.train(was_training);
    return total.item<double>() / static_cast<double>(data.size());
  }

 private:
  void print_summary(const std::vector<at::Tensor>& parameters) const {
    int64_t count = 0;
    for (const at::Tensor& parameter : parameters) count += parameter.numel();
    session_.print(fmt::format("training {} parameters on {} (device {}, backend {}), batch {}", count,
                               count_of(session_.world_size(), "rank"), session_.device().str(),
                               session_.world().backend(), batch_size_));
  }

  // Gives all ranks the same state: the newest checkpoint's, or else the main rank's.
  train::Position start(const train::Checkpointer& checkpoints, const NamedTensors& state,
                        int64_t steps) const {
    if (const auto position = checkpoints.restore()) {
      session_.print(fmt::format("resuming from the checkpoint of step {}", position->step));
      if (position->step >= steps)
        session_.print("nothing is left to train; to go on, resume with a higher train.steps");
      return *position;
    }
    if (session_.impl().attempt > 0)
      session_.print("there is no sound checkpoint, so training starts from the beginning");
    for (const train::NamedTensor& named : state) session_.world().broadcast(named.tensor);
    return {};
  }

  // This rank's loss on its part of the next batch. Neither the batch nor the dropout depends on history.
  at::Tensor forward(const Dataset& data, const train::SampleOrder& order, const train::Position& now) const {
    at::manual_seed(mix(mix(seed_, static_cast<uint64_t>(now.step)), static_cast<uint64_t>(session_.rank())));
    std::vector<int64_t> indices(static_cast<size_t>(share_));
    int64_t position = now.samples + (session_.rank() * share_);
    for (int64_t& index : indices) index = order.at(position++);
    return loss_of(data, indices);
  }

  at::Tensor loss_of(const Dataset& data, const std::vector<int64_t>& indices) const {
    Batch batch = data.get(indices);
    for (at::Tensor* tensor : {&batch.input, &batch.target}) {
      if (tensor->defined()) *tensor = tensor->to(session_.device(), /*non_blocking=*/true);
    }
    const at::Tensor loss = loss_(batch);
    if (loss.numel() != 1) throw Error("the loss is not a single number", "return the mean over the batch");
    return loss.reshape({});
  }

  double mean_loss(const at::Tensor& loss, int64_t step) const {
    const at::Tensor total = loss.detach().to(at::kDouble, /*non_blocking=*/false, /*copy=*/true);
    session_.world().all_reduce(total);
    const double mean = total.item<double>() / session_.world_size();
    if (std::isfinite(mean)) return mean;
    throw Error(fmt::format("training has diverged: the loss is {} at step {}", mean, step),
                "resume with a lower optimizer.lr");
  }

  Session& session_;
  const config::Config& config_;
  torch::nn::Module& model_;
  Loss loss_;
  uint64_t seed_;
  int64_t batch_size_;
  int64_t share_;  // of a batch, for one rank
  store::Metadata pinned_;
};

Trainer::Trainer(Session& session, torch::nn::Module& model, Loss loss)
    : impl_(std::make_unique<Impl>(session, model, std::move(loss))) {}

Trainer::~Trainer() = default;

void Trainer::pin(const std::string& name, const std::string& value) { impl_->pin(name, value); }

void Trainer::fit(const Dataset& train, const Dataset& validation) { impl_->fit(train, validation); }

double Trainer::evaluate(const Dataset& data) { return impl_->evaluate(data); }

}  // namespace run
