#pragma once

#include "base/units.hpp"
#include "run/trainer.hpp"

// The progress lines that the main rank prints.
namespace run::train {

// Times the steps.
class Progress {
 public:
  explicit Progress(int64_t steps_done) : timed_step_(steps_done) {}

  // Does the work, and leaves its time out of the measurement.
  template <typename Work>
  void untimed(const Work& work) {
    const auto start = Clock::now();
    work();
    since_ += Clock::now() - start;
  }

  // Returns the mean since the last call.
  double seconds_per_step(int64_t step);

 private:
  int64_t timed_step_;
  Clock::time_point since_ = Clock::now();
};

void print_summary(const Training& training, int64_t parameters, const std::vector<std::string>& optimizers);
void print_step(const Training& training, double loss, double seconds_per_step);

// Formats the metrics whose names start with the prefix, as in "val_loss 0.3120".
std::string describe(const Metrics& metrics, std::string_view prefix);

// Returns text such as "epoch, loss, lr".
std::string names_in(const Metrics& metrics);

}  // namespace run::train
