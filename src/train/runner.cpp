#include "train/runner.hpp"

#include <ATen/autocast_mode.h>

#include <numeric>

#include "base/error.hpp"
#include "base/log.hpp"
#include "train/metric_averages.hpp"
#include "train/session_impl.hpp"
#include "train/tensors.hpp"

namespace run::train {
namespace {

class Autocast {
 public:
  Autocast(c10::DeviceType device, at::ScalarType type)
      : device_(device),
        was_on_(at::autocast::is_autocast_enabled(device)),
        was_(at::autocast::get_autocast_dtype(device)) {
    at::autocast::set_autocast_enabled(device, true);
    at::autocast::set_autocast_dtype(device, type);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    at::autocast::clear_cache();  // it holds casts of the current weights
    at::autocast::set_autocast_enabled(device_, was_on_);
    at::autocast::set_autocast_dtype(device_, was_);
  }

 private:
  c10::DeviceType device_;
  bool was_on_;
  at::ScalarType was_;
};

at::Tensor as_number(const at::Tensor& tensor, const std::string& what) {
  if (!tensor.defined() || tensor.numel() != 1)
    throw Error(what + " is not a single number", "return the mean over the batch");
  return tensor.reshape({});
}

}  // namespace

Runner::Runner(Session& session, torch::nn::Module& model, LossWithMetrics loss)
    : session_(session), model_(model), loss_(std::move(loss)) {
  const std::string precision = session.impl().settings.text("train.precision");
  if (precision != "fp32") autocast_ = precision == "bf16" ? at::kBFloat16 : at::kHalf;
}

std::unique_ptr<Loader> Runner::load(const Dataset& data, Loader::Read read, int64_t count) {
  const int ahead = data.can_read_ahead() ? session_.impl().settings.count("train.prefetch") : 0;
  return std::make_unique<Loader>(std::move(read), count, static_cast<size_t>(ahead), session_.device(),
                                  reading_);
}

Batch Runner::checked(Batch batch, int64_t samples) {
  const auto rows = [](const at::Tensor& tensor) {
    return tensor.defined() && tensor.dim() > 0 ? tensor.size(0) : 0;
  };
  const bool fits = !batch.input.defined() || rows(batch.input) == samples || rows(batch.target) == samples;
  if (!fits && !std::exchange(warned_, true))
    warn("a dataset was asked for {}, but its batch has {} in the first dimension",
         count_of(samples, "sample"), rows(batch.input));
  return batch;
}

Result Runner::forward(const Batch& batch) const {
  std::optional<Autocast> autocast;
  if (autocast_) autocast.emplace(session_.device().type(), *autocast_);
  Result result = loss_(batch);
  result.loss = as_number(result.loss, "the loss");
  // A scaled loss would overflow.
  if (result.loss.element_size() < 4) result.loss = result.loss.to(at::kFloat);
  for (auto& [name, metric] : result.metrics) {
    if (has({"", "loss", "step", "time", "attempt", "epoch", "lr"}, name))
      throw Error("a metric cannot be named '" + name + "'", "rename it");
    metric = as_number(metric, "the metric " + name);
  }
  return result;
}

Metrics Runner::evaluate(const Dataset& data, const std::string& prefix, Control* control) {
  const int64_t size = data.size();
  if (size <= 0) throw Error("there are no samples to evaluate");
  const config::Config& settings = session_.impl().settings;
  const int64_t parts = session_.world_size() * session_.impl().accumulation();
  const int64_t batch = (settings.integer("train.batch_size") + parts - 1) / parts;
  const int64_t begin = size * session_.rank() / session_.world_size();
  const int64_t end = size * (session_.rank() + 1) / session_.world_size();
  const int64_t batches = (end - begin + batch - 1) / batch;
  const auto samples_in = [=](int64_t index) { return std::min(batch, end - begin - (index * batch)); };

  const c10::NoGradGuard no_grad;
  broadcast_all(session_.world(), buffers_of(model_));
  // A program may keep some layers in evaluation while it trains the rest.
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> modes;
  for (const auto& layer : model_.modules(/*include_self=*/false))
    modes.emplace_back(layer, layer->is_training());
  const bool was_training = model_.is_training();
  model_.eval();
  const auto loader = load(
      data,
      [&](int64_t index) {
        std::vector<int64_t> indices(static_cast<size_t>(samples_in(index)));
        std::iota(indices.begin(), indices.end(), begin + (index * batch));
        return checked(data.get(indices), std::ssize(indices));
      },
      batches);
  MetricAverages averages(session_.world());
  for (int64_t index = 0; index < batches; ++index) {
    const Result result = forward(loader->next());
    averages.add(prefix + "loss", result.loss, samples_in(index));
    for (const auto& [name, metric] : result.metrics) averages.add(prefix + name, metric, samples_in(index));
    if (control != nullptr) control->alive();
  }
  model_.train(was_training);
  for (const auto& [layer, training] : modes) {
    if (layer->is_training() != training) layer->train(training);
  }
  return averages.means();
}

}  // namespace run::train
