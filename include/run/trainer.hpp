#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "run/session.hpp"

namespace run {

// Samples stacked along the first dimension.
struct Batch {
  at::Tensor input;
  at::Tensor target;
};

// Samples by index. It must be the same on every rank.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual int64_t size() const = 0;
  virtual Batch get(std::span<const int64_t> indices) const = 0;

  // What training reads. An override draws its random numbers from `random`, a CPU generator that a resumed
  // run repeats.
  virtual Batch get_augmented(std::span<const int64_t> indices, at::Generator& /*random*/) const {
    return get(indices);
  }

  // True lets a second thread read batches ahead, one call at a time. A batch must then not depend on how far
  // training has come, and no later call may overwrite its tensors.
  virtual bool can_read_ahead() const { return false; }
};

// Runs the model on a batch that is on the session's device, and returns the mean loss of its samples.
using Loss = std::function<at::Tensor(const Batch&)>;

// The same with more to log, such as an accuracy. Each metric is a mean over the samples too.
struct Result {
  at::Tensor loss;
  std::map<std::string, at::Tensor> metrics;
};
using LossWithMetrics = std::function<Result(const Batch&)>;

// Where training stands, for a callback to read and to steer. What it sets, it must set on every rank.
struct Training {
  Session& session;
  torch::nn::Module& model;
  int64_t step = 0;  // those that are done
  int64_t last_step = 0;
  int64_t epoch = 0;  // those that are done
  Metrics metrics;    // of this step and over all ranks, from on_validation on; what is added is logged

  bool done = false;  // makes this step the last; from on_step, with a validation
  std::set<std::string>
      labels;  // checkpoints this step, and keeps it as checkpoints/LABEL until another has the label
};

// Every rank calls its own, in the order in which they were added. After a step the hooks that are due come
// in the order below, and then the checkpoint.
class Callback {
 public:
  using State = std::map<std::string, at::Tensor>;

  virtual ~Callback() = default;
  virtual void on_start(Training& /*training*/) {}  // in each attempt, after load
  virtual void on_step(Training& /*training*/) {}
  virtual void on_validation(Training& /*training*/) {}
  virtual void on_epoch_end(Training& /*training*/) {}
  virtual void on_log(Training& /*training*/) {}
  virtual void on_end(Training& /*training*/) {}  // once the last checkpoint is safe; not on a stop

  // What goes into a checkpoint, which must be the same on every rank. It comes back on the CPU.
  virtual State save() const { return {}; }
  virtual void load(const State& /*state*/) {}
};

enum class Goal : uint8_t { kMin, kMax };

// Ends training after `patience` validations in a row that do not better the metric by more than `min_delta`.
std::shared_ptr<Callback> early_stopping(std::string metric, Goal goal, int64_t patience,
                                         double min_delta = 0);

// Checkpoints each validation that betters the metric, and keeps the latest such as checkpoints/LABEL.
std::shared_ptr<Callback> keep_best(std::string metric, Goal goal, std::string label = "best");

// Trains a model on all ranks as [train], [optimizer] and [checkpoint] say. Every rank makes the same calls.
class Trainer {
 public:
  // Moves the model to the session's device. The session and the model must outlive the trainer.
  Trainer(Session& session, torch::nn::Module& model, Loss loss);
  Trainer(Session& session, torch::nn::Module& model, LossWithMetrics loss);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer();

  // Stores something that the weights depend on, such as a vocabulary, in the metadata of model.safetensors.
  // A checkpoint with another value is not resumed from. Call it before fit.
  void pin(const std::string& name, const std::string& value);

  // Its state is checkpointed under that name. Call it before fit.
  void add(const std::string& name, std::shared_ptr<Callback> callback);

  // Trains to the last step, from the run's newest sound checkpoint if it has one. If the run is told to
  // stop, it checkpoints and leaves by an exception that only run::main should catch.
  // If train.mode is test, it loads the weights and validates; if it is sample, it only loads them.
  // A run has one model and one fit.
  void fit(const Dataset& train, const Dataset& validation);
  void fit(const Dataset& train);

  // Logs and returns test_loss and the other metrics, over all samples. With no fit in the session, it first
  // loads the run's newest checkpoint, or else train.weights.
  Metrics test(const Dataset& data);

  // The mean loss of the model as it is, over all samples, which the ranks share between them.
  double evaluate(const Dataset& data);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Batch normalisation of [batch, channels, ...] by the statistics of all ranks' samples together, however
// many each has. In training every rank must call it. Its state has the names and meanings of PyTorch's
// BatchNorm.
class SyncBatchNormImpl : public torch::nn::Module {
 public:
  SyncBatchNormImpl(Group group, int64_t channels, double eps = 1e-5, double momentum = 0.1);
  at::Tensor forward(const at::Tensor& input);

  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  at::Tensor num_batches_tracked;

 private:
  Group group_;
  double eps_;
  double momentum_;
};
TORCH_MODULE(SyncBatchNorm);

// What load_weights has left out.
struct LeftOut {
  std::vector<std::string> missing;     // the model has it, and the file does not
  std::vector<std::string> unexpected;  // the other way round
  std::vector<std::string> misshapen;   // with both shapes

  bool empty() const { return missing.empty() && unexpected.empty() && misshapen.empty(); }
};

// Loads parameters and buffers from a safetensors file, a checkpoint or a run folder, on this rank. A name's
// prefixes "module.", "model." and "_orig_mod." are stripped, and types are converted. If `strict` and
// anything would be left out, it loads nothing and throws.
LeftOut load_weights(torch::nn::Module& model, const std::filesystem::path& path, bool strict = true);

// Writes the parameters and buffers to a safetensors file, on this rank.
void save_weights(const torch::nn::Module& model, const std::filesystem::path& file);

}  // namespace run
