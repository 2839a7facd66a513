#pragma once

#include <algorithm>

#include "base/units.hpp"
#include "run/trainer.hpp"

// What the main rank says of the training.
namespace run::train {

// Times the steps.
class Progress {
 public:
  explicit Progress(int64_t steps_done) : timed_step_(steps_done) {}

  // Leaves the time of `work` out.
  template <typename Work>
  void untimed(const Work& work) {
    const auto start = Clock::now();
    work();
    since_ += Clock::now() - start;
  }

  // The mean since the last call.
  double seconds_per_step(int64_t step);

 private:
  int64_t timed_step_;
  Clock::time_point since_ = Clock::now();
};

void print_summary(const Training& training, int64_t parameters, const std::vector<std::string>& optimizers);
void print_step(const Training& training, double loss, double seconds_per_step);

// "  val_loss 0.3120  val_accuracy 0.8911", of those whose names start so.
std::string describe(const Metrics& metrics, std::string_view prefix);

// "epoch, loss, lr"
std::string names_in(const Metrics& metrics);

}  // namespace run::train
