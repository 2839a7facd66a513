#include "train/async_task.hpp"
#include "train/control.hpp"
#include "train/session_impl.hpp"

namespace run::train {
namespace {

class ThroughWorker : public Control {
 public:
  ThroughWorker(const Session::Impl& run, const protocol::ClientIdentity& worker)
      : folder_(run.folder), run_id_(run.run_id), worker_(worker), stepper_(worker) {}

  std::optional<protocol::SavedStep> latest() override { return protocol::ask_latest(worker_); }

  protocol::Now step(int64_t step) override {
    saving_.try_finish();
    return stepper_.step(step);
  }

  void alive() override { stepper_.alive(); }

  void start_save(int64_t step, Duration pause, Write write) override {
    saving_.start(
        [folder = folder_, run_id = run_id_, worker = worker_, step, pause, write = std::move(write)] {
          store::check_holds_run(folder, run_id);
          protocol::save_together(worker, step, write, pause);
        });
  }

  void finish_save() override { saving_.finish(); }

 private:
  store::RunFolder folder_;
  std::string run_id_;
  protocol::ClientIdentity worker_;
  protocol::Stepper stepper_;
  AsyncTask saving_;
};

}  // namespace

std::unique_ptr<Control> through_worker(const Session& session, const protocol::ClientIdentity& worker) {
  return std::make_unique<ThroughWorker>(session.impl(), worker);
}

}  // namespace run::train
