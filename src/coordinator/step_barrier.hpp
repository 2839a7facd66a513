#pragma once

#include <optional>
#include <set>

#include "coordinator/membership.hpp"

namespace run::coordinator {

// Chooses the step call at which all ranks checkpoint, and stop if asked to. No rank has passed that call
// yet. `settled` means that enough time has passed since the first step for every rank that calls step to
// have called it.
protocol::Decision agree(const protocol::Passed& all, bool stop, bool settled);

// Makes the ranks agree on a training step for a stop or a timed checkpoint. A Fence holds every rank at its
// next step, each worker reports how far its ranks are, and the Decision lets them continue.
class StepBarrier {
 public:
  struct Result {
    protocol::Decision decision;
    std::optional<int> rank_without_steps;  // set once, if that keeps the ranks from stopping together
  };

  // `retry` is how long a timed checkpoint is put off if it cannot be made when it is due.
  StepBarrier(std::optional<Duration> checkpoint_every, Duration retry)
      : checkpoint_every_(checkpoint_every), retry_(retry) {}

  void set_interval(Duration checkpoint_every) { checkpoint_every_ = checkpoint_every; }
  void note_step(Time now, int64_t step);
  void note_commit(Time now);
  void ask_to_stop(Time now);
  void end();

  // When to call `open`.
  Time due() const { return due_; }
  // Returns the fence to send to these workers, unless it is put off.
  std::optional<protocol::Fence> open(Time now, const std::set<ConnectionId>& workers, bool is_saving);
  // Takes a worker's answer, which is empty if it has no ranks left. Returns a result after the last one.
  std::optional<Result> add(Time now, ConnectionId worker, const protocol::Passed& passed);

 private:
  void plan_checkpoint(Time now, Duration at_least = {});

  std::optional<Duration> checkpoint_every_;
  Duration retry_;
  Time due_ = kNever;
  std::set<ConnectionId> awaited_;  // the workers that have not yet answered the fence
  protocol::Passed passed_;
  std::optional<Time> first_step_at_;
  int64_t step_ = 0;
  std::optional<int64_t> ignored_since_;  // the step of a decision that no checkpoint has followed
  bool has_warned_ = false;
  bool is_stopping_ = false;
  bool is_over_ = false;
};

}  // namespace run::coordinator
