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

// A set of samples that are read by index. It must be the same on every rank.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual int64_t size() const = 0;
  virtual Batch get(std::span<const int64_t> indices) const = 0;

  // Training reads its batches with this. An override must draw its random numbers from `random`, a CPU
  // generator whose numbers are the same after a resume.
  virtual Batch get_augmented(std::span<const int64_t> indices, at::Generator& /*random*/) const {
    return get(indices);
  }

  // Return true to let a second thread read batches ahead, one call at a time. A batch must then not depend
  // on how far training has come, and no later call may overwrite its tensors.
  virtual bool can_read_ahead() const { return false; }
};

// Runs the model on a batch that is on the session's device, and returns the mean loss of its samples.
using Loss = std::function<at::Tensor(const Batch&)>;

// A loss with more metrics to log, such as an accuracy. Each metric is a mean over the samples too.
struct Result {
  at::Tensor loss;
  std::map<std::string, at::Tensor> metrics;
};
using LossWithMetrics = std::function<Result(const Batch&)>;

// The state of training, which a callback may read and change. A change must be made on every rank.
struct Training {
  Session& session;
  torch::nn::Module& model;
  int64_t step = 0;  // the number of finished steps
  int64_t last_step = 0;
  int64_t epoch = 0;  // the number of finished epochs
  // This step's metrics over all ranks, from on_validation on. What a callback adds is logged.
  Metrics metrics;

  // Set this to make this step the last. If it is set in on_step, a validation still follows.
  bool done = false;
  std::set<std::string>
      labels;  // checkpoints this step, and keeps it as checkpoints/LABEL until another has the label
};

// Every rank calls its own callbacks, in the order in which they were added. After a step, the hooks that are
// due run in the order below, and then the checkpoint is saved.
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

  // Returns the state to put into a checkpoint, which must be the same on every rank. It is loaded onto the
  // CPU.
  virtual State save() const { return {}; }
  virtual void load(const State& /*state*/) {}
};

enum class Goal : uint8_t { kMin, kMax };

// Ends training after `patience` validations in a row that do not improve the metric by more than
// `min_delta`.
std::shared_ptr<Callback> early_stopping(std::string metric, Goal goal, int64_t patience,
                                         double min_delta = 0);

// Saves a checkpoint at each validation that improves the metric, and keeps the best as checkpoints/LABEL.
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

  // Adds a callback, whose state is saved under that name. Call it before fit.
  void add(const std::string& name, std::shared_ptr<Callback> callback);

  // Trains to the last step, starting from the run's newest valid checkpoint if it has one. If the run is
  // told to stop, it saves a checkpoint and throws an exception that only run::main should catch. If
  // train.mode is test, it loads the weights and validates; if it is sample, it only loads them. A run has
  // one model, and calls fit once.
  void fit(const Dataset& train, const Dataset& validation);
  void fit(const Dataset& train);

  // Logs and returns test_loss and the other metrics, over all samples. With no fit in the session, it first
  // loads the run's newest checkpoint, or else train.weights.
  Metrics test(const Dataset& data);

  // Returns the model's current mean loss over all samples, which are divided among the ranks.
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
  std::vector<std::string> missing;     // in the model, but not in the file
  std::vector<std::string> unexpected;  // in the file, but not in the model
  std::vector<std::string> misshapen;   // in both, with different shapes, which are listed

  bool empty() const { return missing.empty() && unexpected.empty() && misshapen.empty(); }
};

// Loads parameters and buffers from a safetensors file, a checkpoint or a run folder, on this rank. A name's
// prefixes "module.", "model." and "_orig_mod." are stripped, and types are converted. If `strict` and
// anything would be left out, it loads nothing and throws.
LeftOut load_weights(torch::nn::Module& model, const std::filesystem::path& path, bool strict = true);

// Writes the parameters and buffers to a safetensors file, on this rank.
void save_weights(const torch::nn::Module& model, const std::filesystem::path& file);

}  // namespace run
