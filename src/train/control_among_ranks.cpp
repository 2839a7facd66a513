#include <atomic>
#include <csignal>

#include "checkpoint/auto_interval.hpp"
#include "checkpoint/commit.hpp"
#include "config/training.hpp"
#include "train/async_task.hpp"
#include "train/control.hpp"
#include "train/exchange.hpp"
#include "train/session_impl.hpp"

namespace run::train {
namespace {

// While it lives, the first SIGINT is only noted, unless the program has a handler of its own.
class Interrupt {
 public:
  Interrupt() = default;
  Interrupt(const Interrupt&) = delete;
  Interrupt& operator=(const Interrupt&) = delete;
  ~Interrupt() {
    if (!listening_) return;
    std::ignore = std::signal(SIGINT, SIG_DFL);
    if (pressed.exchange(false) && !heeded_) std::ignore = std::raise(SIGINT);
  }

  void listen() {
    struct sigaction action{};
    if (listening_ || sigaction(SIGINT, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
    action.sa_handler = [](int /*signal*/) { pressed = true; };
    action.sa_flags = static_cast<int>(SA_RESETHAND) | SA_RESTART;
    listening_ = sigaction(SIGINT, &action, nullptr) == 0;
  }
  static bool has_come() { return pressed; }
  void heed() { heeded_ = true; }

 private:
  static inline std::atomic<bool> pressed = false;
  bool listening_ = false;
  bool heeded_ = false;
};

// What the main rank needs to commit. The saving thread shares it, since that thread may outlive the trainer.
struct MainRank {
  MainRank(const store::AttemptRef& attempt, size_t keep)
      : log(attempt.folder, attempt.number), committer(attempt, {keep}, log) {}

  store::CoordinatorLog log;
  checkpoint::Committer committer;
};

class AmongRanks : public Control {
 public:
  explicit AmongRanks(const Session::Impl& run)
      : world_(run.world),
        attempt_{run.folder, run.run_id, run.attempt},
        main_(world_.rank() == 0 ? std::make_shared<MainRank>(attempt_, run.settings.count("checkpoint.keep"))
                                 : nullptr),
        save_after_(config::checkpoint_interval(run.settings).time) {
    if (main_ && config::checkpoint_interval(run.settings).is_auto)
      save_after_ = auto_interval_.emplace(store::read_history(attempt_)).interval({});
  }

  std::optional<protocol::SavedStep> latest() override {
    const auto point = main_ ? main_->committer.resume_point() : std::nullopt;
    const int64_t step = max_over(world_, {point ? point->step : -1}).front();
    if (step < 0) return std::nullopt;
    return protocol::SavedStep{step, broadcast_text(world_, point ? point->dir : "")};
  }

  protocol::Now step(int64_t /*step*/) override {
    if (--steps_to_poll_ > 0) return {};
    interrupt_.listen();
    const bool working = !work_.try_finish();
    const bool due = world_.rank() == 0 && save_after_ && Clock::now() - saved_at_ >= *save_after_;
    const auto all =
        max_over(world_, {next_stride(), static_cast<int64_t>(working), static_cast<int64_t>(due),
                          static_cast<int64_t>(Interrupt::has_come())});
    steps_to_poll_ = stride_ = all[0];
    const bool stop = all[3] != 0;
    if (stop) interrupt_.heed();
    const bool idle = stage_ == Stage::kIdle;
    if (all[1] == 0) advance();
    return {.checkpoint = stop || (idle && all[2] != 0), .stop = stop};
  }

  void alive() override {}

  void start_save(int64_t step, Duration pause, Write write) override {
    save_ = {.id = {step}, .steps_made = step, .pause = pause};
    save_began_at_ = Clock::now();
    stage_ = world_.size() > 1 ? Stage::kWriting : Stage::kCommitting;
    start([attempt = attempt_, step, write = std::move(write), commit = committer(), stage = stage_] {
      store::check_holds_run(attempt.folder, attempt.run_id);
      write(checkpoint::create_staging_dir(attempt, {step}));
      if (stage == Stage::kCommitting) commit();
    });
  }

  void finish_save() override {
    while (stage_ != Stage::kIdle) {
      work_.finish();
      world_.barrier();
      advance();
    }
  }

 private:
  enum class Stage : uint8_t { kIdle, kWriting, kCommitting };

  // Each poll of the other ranks waits for the device, so the main rank spaces them at about four a second.
  int64_t next_stride() {
    if (world_.rank() != 0 || world_.size() == 1) return 1;
    const std::chrono::duration<double> taken = Clock::now() - std::exchange(polled_at_, Clock::now());
    const double fitting = static_cast<double>(stride_) * 0.25 / std::max(taken.count(), 1e-6);
    return std::clamp(static_cast<int64_t>(fitting), int64_t{1}, 2 * stride_);
  }

  // This is called when all ranks have finished the current stage.
  void advance() {
    if (stage_ == Stage::kCommitting) saved_at_ = Clock::now();
    if (stage_ == Stage::kCommitting && auto_interval_) {
      auto_interval_->add(main_->committer.last_save_time());
      save_after_ = auto_interval_->interval(time_since(began_at_));
    }
    stage_ = stage_ == Stage::kWriting ? Stage::kCommitting : Stage::kIdle;
    if (stage_ == Stage::kCommitting && world_.rank() == 0) start(committer());
  }

  std::function<void()> committer() const {
    return [main = main_, save = save_, began_at = save_began_at_]() mutable {
      save.writing = time_since(began_at);
      main->committer.commit(save);
    };
  }

  void start(std::function<void()> work) {
    work_.start([attempt = attempt_, work = std::move(work)] {
      try {
        work();
      } catch (const std::exception&) {
        checkpoint::remove_staging_dirs(attempt);  // the disk may be full
        throw;
      }
    });
  }

  Group world_;
  store::AttemptRef attempt_;
  std::shared_ptr<MainRank> main_;  // null on the other ranks
  std::optional<Duration> save_after_;
  std::optional<checkpoint::AutoInterval> auto_interval_;  // only on the main rank
  Clock::time_point began_at_ = Clock::now();
  Interrupt interrupt_;

  int64_t stride_ = 1;
  int64_t steps_to_poll_ = 1;
  Clock::time_point polled_at_ = Clock::now();

  Stage stage_ = Stage::kIdle;
  checkpoint::Save save_;  // the one under way
  Clock::time_point save_began_at_;
  Clock::time_point saved_at_ = Clock::now();
  AsyncTask work_;
};

}  // namespace

std::unique_ptr<Control> among_ranks(const Session& session) {
  return std::make_unique<AmongRanks>(session.impl());
}

}  // namespace run::train
