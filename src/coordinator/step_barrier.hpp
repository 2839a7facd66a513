#pragma once

#include <functional>
#include <optional>

#include "coordinator/worker_connections.hpp"

namespace run::coordinator {

// The step call at which all ranks checkpoint, and stop if asked to. No rank has passed it yet.
// `settled` says that the first step was long enough ago for every rank that makes steps to have made one.
protocol::Decision agree(const protocol::Passed& all, bool stop, bool settled);

// Has the crew agree on a step: to stop at, and to checkpoint at by the clock.
class StepBarrier {
 public:
  // A checkpoint by the clock waits while `is_saving`.
  StepBarrier(Loop& loop, WorkerConnections& crew, const config::Config& config,
              std::function<bool()> is_saving);

  void note_step(int64_t step);
  void note_commit();
  void ask_to_stop();
  // A worker's answer; an empty one if it is lost.
  void add(WorkerConnections::Member& member, const protocol::Passed& passed);
  void end();

 private:
  void plan_checkpoint(Duration at_least = {});
  void fence();
  void decide();

  Loop& loop_;
  WorkerConnections& crew_;
  std::optional<Duration> every_;
  Duration tick_;
  std::function<bool()> is_saving_;
  Loop::Handle timer_;

  std::optional<Clock::time_point> first_step_at_;
  int64_t step_ = 0;
  std::optional<int64_t> unheeded_since_;   // the step of a decision that no checkpoint has followed
  std::optional<protocol::Passed> passed_;  // while a fence stands
  int answers_owed_ = 0;
  bool warned_ = false;
  bool stopping_ = false;
  bool over_ = false;
};

}  // namespace run::coordinator
