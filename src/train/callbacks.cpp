// The built-in callbacks.

#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "base/files.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "run/trainer.hpp"
#include "train/exchange.hpp"
#include "train/progress.hpp"
#include "train/session_impl.hpp"

namespace run {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Keeps the best value of a metric over the validations.
class Monitor : public Callback {
 public:
  Monitor(std::string metric, Goal goal) : metric_(std::move(metric)), sign_(goal == Goal::kMin ? 1 : -1) {}

  State save() const override {
    return {{key("best"), at::scalar_tensor(best_, at::kDouble)},
            {key("waited"), at::scalar_tensor(waited_, at::kLong)}};
  }

  // If a resume monitors another metric, it starts without a best value.
  void load(const State& state) override {
    if (!state.contains(key("best"))) return;
    best_ = state.at(key("best")).item<double>();
    waited_ = state.at(key("waited")).item<int64_t>();
  }

 protected:
  bool is_better(const Training& training, double min_delta) {
    const auto found = training.metrics.find(metric_);
    if (found == training.metrics.end()) {
      // This is only a warning, since an error would cost all the training since the last checkpoint.
      if (training.session.is_main())
        warn("there is no metric {} to monitor; a validation has {}", metric_,
             train::names_in(training.metrics));
      return false;
    }
    if (std::isnan(found->second) && training.session.is_main())
      warn("{} is not a number at step {}", metric_, training.step);
    const bool better = sign_ * (best_ - found->second) > min_delta;
    if (better) best_ = found->second;
    waited_ = better ? 0 : waited_ + 1;
    return better;
  }

  void forget() { best_ = sign_ * kInfinity; }
  int64_t waited() const { return waited_; }
  std::string describe() const {
    return fmt::format("{} has not bettered {:.5g} in {}", metric_, best_, count_of(waited_, "validation"));
  }

 private:
  std::string key(const char* what) const {
    return fmt::format("{}.{}.{}", sign_ > 0 ? "min" : "max", metric_, what);
  }

  std::string metric_;
  double sign_;
  double best_ = sign_ * kInfinity;
  int64_t waited_ = 0;  // validations since the best one
};

class EarlyStopping : public Monitor {
 public:
  EarlyStopping(std::string metric, Goal goal, int64_t patience, double min_delta)
      : Monitor(std::move(metric), goal), patience_(std::max<int64_t>(patience, 1)), min_delta_(min_delta) {}

  void on_start(Training& training) override { judge(training); }
  void on_validation(Training& training) override {
    if (!is_better(training, min_delta_)) judge(training);
  }

 private:
  void judge(Training& training) const {
    if (waited() < patience_) return;
    training.done = true;
    training.session.print("training ends early: " + describe());
  }

  int64_t patience_;
  double min_delta_;
};

class KeepBest : public Monitor {
 public:
  KeepBest(std::string metric, Goal goal, std::string label)
      : Monitor(std::move(metric), goal), label_(std::move(label)) {}

  // After a roll-back, the checkpoint that was the best at that time may have been pruned.
  void on_start(Training& training) override {
    const Session& session = training.session;
    const bool gone = session.is_main() && !is_dir(session.impl().folder.checkpoints() / label_);
    if (train::max_over(session.world(), {static_cast<int64_t>(gone)}).front() != 0) forget();
  }
  void on_validation(Training& training) override {
    if (is_better(training, 0)) training.labels.insert(label_);
  }

 private:
  std::string label_;
};

}  // namespace

std::shared_ptr<Callback> early_stopping(std::string metric, Goal goal, int64_t patience, double min_delta) {
  return std::make_shared<EarlyStopping>(std::move(metric), goal, patience, min_delta);
}

std::shared_ptr<Callback> keep_best(std::string metric, Goal goal, std::string label) {
  return std::make_shared<KeepBest>(std::move(metric), goal, std::move(label));
}

}  // namespace run
