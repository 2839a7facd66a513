#pragma once

#include <optional>

#include "run/trainer.hpp"
#include "train/control.hpp"
#include "train/optimizer.hpp"
#include "train/position.hpp"
#include "train/state_copy.hpp"

namespace run::train {

using Callbacks = std::vector<std::pair<std::string, std::shared_ptr<Callback>>>;

// Fills the model from a checkpoint of its own run.
void restore_model(const fs::path& checkpoint, const torch::nn::Module& model, const store::Metadata& pins);

// Saves and restores the whole training state, which is the same on all ranks.
class Checkpointer {
 public:
  Checkpointer(const Session& session, Control& control, const torch::nn::Module& model,
               const Optimizer& optimizer, const Callbacks& callbacks, const store::Metadata& pins);

  // Loads the newest valid checkpoint. Returns nothing if there is none.
  std::optional<Position> restore();

  void reserve(const Position& position) { copy_->reserve(files(position)); }

  // Returns once the state is copied. The save fails, and nothing is kept, if a weight is not finite.
  void save(const Position& position, const std::set<std::string>& labels);

 private:
  std::vector<StateFile> files(const Position& position) const;
  void restore_optimizer(const store::SafetensorsReader& file, int64_t step) const;
  void restore_trainer(const store::SafetensorsReader& file, Position& position) const;

  const Session& session_;
  Control& control_;
  const torch::nn::Module& model_;
  const Optimizer& optimizer_;
  const Callbacks& callbacks_;
  store::Metadata pins_;
  std::shared_ptr<StateCopy> copy_;
};

}  // namespace run::train
