#pragma once

#include "train/gradients.hpp"
#include "train/metric_averages.hpp"
#include "train/optimizer.hpp"
#include "train/position.hpp"
#include "train/runner.hpp"

namespace run::train {

// Makes the optimizer's steps. Each covers this rank's share of a batch, in one or more micro-batches.
class Updates {
 public:
  explicit Updates(Runner& runner);

  const Optimizer& optimizer() const { return optimizer_; }
  int64_t parameter_count() const;

  // Starts to read the batches from `now` on.
  void begin(const Dataset& data, const Position& now, int64_t last_step);

  // Makes a step, and moves `now` past it. Only in fp16 does it wait for the device.
  void step(Position& now);

  // These wait for all ranks. The first describes the problem if a loss since its last call was not finite.
  std::optional<std::string> find_divergence();
  // Returns the last step's metrics, except for its loss.
  Metrics metrics(const Position& now);

  double loss() const { return loss_; }  // the last step's loss, as of find_divergence
  size_t unchecked_steps() const { return losses_.size(); }

 private:
  std::pair<int64_t, int64_t> part_of_share(int64_t part) const;  // returns its first sample and its size
  bool unscale_and_clip(Position& now);

  Runner& runner_;
  const Session& session_;
  const config::Config& settings_;
  int64_t batch_size_;
  int64_t share_;
  int64_t parts_;
  bool scales_loss_;
  NamedTensors parameters_;
  NamedTensors buffers_;  // empty unless they are broadcast after each step
  Gradients gradients_;
  Optimizer optimizer_;
  MetricAverages averages_;

  int64_t last_step_ = 0;
  int64_t checked_step_ = 0;
  std::vector<at::Tensor> losses_;  // this rank's losses since then
  double loss_ = 0;
  at::Tensor norm_;
  std::unique_ptr<Loader> loader_;
};

}  // namespace run::train
