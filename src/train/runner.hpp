#pragma once

#include <mutex>
#include <optional>

#include "run/trainer.hpp"
#include "train/control.hpp"
#include "train/loader.hpp"

namespace run::train {

// Runs the program's model and loss on batches, in train.precision.
class Runner {
 public:
  Runner(Session& session, torch::nn::Module& model, LossWithMetrics loss);

  Session& session() const { return session_; }
  torch::nn::Module& model() const { return model_; }

  std::unique_ptr<Loader> load(const Dataset& data, Loader::Read read, int64_t count);

  // Warns once if a dataset has returned another number of samples than it was asked for.
  Batch checked(Batch batch, int64_t samples);

  // The loss and each metric are scalars.
  Result forward(const Batch& batch) const;

  // Returns "loss" and the other metrics over all samples, each with the prefix. Each rank evaluates a range
  // of the samples, with the main rank's buffers.
  Metrics evaluate(const Dataset& data, const std::string& prefix, Control* control);

 private:
  Session& session_;
  torch::nn::Module& model_;
  LossWithMetrics loss_;
  std::optional<at::ScalarType> autocast_;
  std::mutex reading_;
  bool warned_ = false;  // guarded by that mutex
};

}  // namespace run::train
