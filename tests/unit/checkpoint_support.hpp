#pragma once

#include <memory>

#include "checkpoint/commit.hpp"
#include "store/run_info.hpp"
#include "support.hpp"

namespace run::checkpoint {

// A run folder, and the attempt that is writing to it.
class TestRun {
 public:
  explicit TestRun(Retention retention = {2}) : retention_(std::move(retention)) {
    store::lay_out(folder);
    const store::RunInfo info = store::RunInfo::now("a", {});
    store::write_info(folder, info);
    attempt = {folder, info.run_id};
    restart();
  }

  // Begins the next attempt, without any clean-up by the last.
  void restart() {
    committer.reset();
    const auto claimed = store::AttemptLog::claim(folder, store::read_history(folder), {});
    attempt.number = claimed ? claimed->number() : -1;
    log = std::make_unique<store::CoordinatorLog>(folder, attempt.number);
    committer = std::make_unique<Committer>(attempt, retention_, *log);
    steps_made_ = 0;
  }

  Save stage(int64_t step, const std::string& weights = "") {
    const Save save{{step, ++repeat_}, ++steps_made_};
    replace_file(create_staging_dir(attempt, save.id) / "weights",
                 weights.empty() ? std::to_string(step) : weights);
    return save;
  }

  void save(int64_t step, const std::string& weights = "") { committer->commit(stage(step, weights)); }

  // The weights that the next attempt gets; empty if it starts from the beginning.
  std::string resume() {
    restart();
    const auto point = committer->resume_point();
    return point ? read_file(point->dir / "weights") : "";
  }

  std::vector<int64_t> steps() const {
    std::vector<int64_t> steps;
    for (const Checkpoint& one : list_checkpoints(folder.checkpoints())) steps.push_back(one.step);
    return steps;
  }

  fs::path dir(int64_t step) const { return folder.checkpoints() / name_of_step(step); }
  store::Attempt last_attempt() const { return store::read_history(folder).attempts.back(); }

  TempDir root;
  store::RunFolder folder{root.path() / "run_1"};
  store::AttemptRef attempt;
  std::unique_ptr<store::CoordinatorLog> log;
  std::unique_ptr<Committer> committer;

 private:
  Retention retention_;
  int repeat_ = 0;
  int64_t steps_made_ = 0;
};

}  // namespace run::checkpoint
