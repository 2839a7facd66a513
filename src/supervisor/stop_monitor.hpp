#pragma once

#include "supervisor/context.hpp"
#include "supervisor/stop_reason.hpp"

namespace run::supervisor {

// Gathers the signs that an attempt must stop: signals, requests, the clock, and what the controller says.
class StopMonitor {
 public:
  StopMonitor(const Context& run, int launch);

  const StopEvidence& signs() const { return signs_; }
  std::optional<Fault> reason();
  // Whether the user wants the run to end, so that Slurm has no say.
  bool is_told_to_end() const;

  void take_signal(int signal);
  void take_workers_signal(int signal);
  // Only a program that can resume is stopped early.
  void set_resumable() { resumable_ = true; }
  void set_seconds_used(double seconds) { began_ = epoch_seconds() - seconds; }

  // These return false, having said so once, if the controller does not answer.
  bool look(Duration patience = kBrief);
  bool glance();  // only at the end time, which costs the controller less

  Duration until_next_glance() const;

  // A look must not hold up a stop for long.
  static constexpr Duration kBrief = std::chrono::seconds(4);

 private:
  bool ask(const std::function<void()>& question);
  bool is_warning(int signal) const;
  void look_at_clock();
  std::optional<double> stop_for_time_limit() const;
  std::optional<double> stop_for_total_time() const;

  const Context& run_;
  int launch_;
  int warning_;  // the signal that the job asks Slurm for, or 0
  StopEvidence signs_;
  std::optional<Fault> reason_;
  bool resumable_ = false;
  double began_ = epoch_seconds();  // when the run would have, had it never paused
  bool interrupted_ = false;
  bool unreachable_ = false;
};

}  // namespace run::supervisor
