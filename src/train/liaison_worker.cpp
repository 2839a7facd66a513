#include "train/errand.hpp"
#include "train/liaison.hpp"

namespace run::train {
namespace {

class ThroughWorker : public Liaison {
 public:
  explicit ThroughWorker(const protocol::ClientIdentity& worker) : worker_(worker), stepper_(worker) {}

  std::optional<int64_t> latest() override { return protocol::ask_latest(worker_); }

  protocol::Now step(int64_t step) override {
    saving_.try_finish();
    return stepper_.step(step);
  }

  void alive() override { stepper_.alive(); }

  void start_save(int64_t step, Write write) override {
    saving_.start(
        [worker = worker_, step, write = std::move(write)] { protocol::save_together(worker, step, write); });
  }

  void finish_save() override { saving_.finish(); }

 private:
  protocol::ClientIdentity worker_;
  protocol::Stepper stepper_;
  Errand saving_;
};

}  // namespace

std::unique_ptr<Liaison> through_worker(const protocol::ClientIdentity& worker) {
  return std::make_unique<ThroughWorker>(worker);
}

}  // namespace run::train
