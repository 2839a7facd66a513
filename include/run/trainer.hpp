#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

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
};

// Runs the model on a batch that is on the session's device, and returns the mean loss of its samples.
using Loss = std::function<at::Tensor(const Batch&)>;

// Trains a model on all ranks as [train], [optimizer] and [checkpoint] say.
class Trainer {
 public:
  // Moves the model to the session's device. The session and the model must outlive the trainer.
  Trainer(Session& session, torch::nn::Module& model, Loss loss);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer();

  // Stores something that the weights depend on, such as a vocabulary, in the metadata of model.safetensors.
  // A checkpoint with another value is not resumed from. Call it before fit.
  void pin(const std::string& name, const std::string& value);

  // Trains to the last step, from the run's newest sound checkpoint if it has one. If the run is told to
  // stop, it checkpoints and leaves by an exception that only run::main should catch.
  void fit(const Dataset& train, const Dataset& validation);

  // The mean loss over all samples, which the ranks share between them.
  double evaluate(const Dataset& data);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace run
