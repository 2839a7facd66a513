#pragma once

#include "train/checkpointer.hpp"
#include "train/progress.hpp"
#include "train/updates.hpp"

namespace run::train {

// One call of Trainer::fit: the loop of steps, and what is due after each.
class Fit {
 public:
  Fit(Runner& runner, Control& control, const Callbacks& callbacks, const store::Metadata& pins,
      const Dataset& data, const Dataset* validation);

  // Returns false if the run has no valid checkpoint.
  bool resume();

  // Returns the last step.
  int64_t run();

 private:
  void after_step(Progress& progress);
  void warn_of_settings() const;
  void check_losses();
  void measure(Progress& progress, bool validate, bool epoch_ends);
  void tell(void (Callback::*hook)(Training&));

  Runner& runner_;
  Control& control_;
  const Callbacks& callbacks_;
  const Dataset& data_;
  const Dataset* validation_;  // null if there is none
  const config::Config& settings_;
  int64_t data_size_;
  int64_t save_every_;
  Updates updates_;
  Checkpointer checkpoints_;
  Position now_;
  Training training_;
};

}  // namespace run::train
