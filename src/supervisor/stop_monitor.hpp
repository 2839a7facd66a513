#pragma once

#include "supervisor/query.hpp"
#include "supervisor/stop_reason.hpp"

namespace run::supervisor {

// Gathers the evidence that an attempt must stop: signals, requests, the clock, and what the controller says.
class StopMonitor {
 public:
  struct Settings {
    store::Allocation allocation;
    int launch = 0;
    int warning_signal = 0;  // the signal that the job requests with sbatch's --signal, or 0
    Duration margin{};       // how long before the time limit to stop
    std::optional<Duration> total_time;
  };

  explicit StopMonitor(Settings settings)
      : settings_(std::move(settings)), evidence_{.life = settings_.allocation.life} {}

  const StopEvidence& evidence() const { return evidence_; }
  std::optional<Fault> reason();
  // Whether the user wants the run to end, whatever Slurm says.
  bool is_told_to_end() const;

  void take_signal(int signal);
  void take_workers_signal(int signal);
  void take_answer(const Answer& answer);
  // Only a program that can resume is stopped early.
  void set_resumable() { is_resumable_ = true; }
  // A save from the run's history may have been held up by a stall, so it counts only until one is measured.
  void set_earlier_save(Duration time) { earlier_save_ = time; }
  void note_save(Duration time) { longest_save_ = std::max(longest_save_, std::optional(time)); }
  Duration longest_save() const { return longest_save_.value_or(earlier_save_); }
  // Sets the time at which the run would have begun if it had run without a break.
  void set_start(double wall_time) { began_ = wall_time; }

  // Returns the time until the run must stop for a time limit, but at most a minute.
  Duration until_next_query(double wall_time) const;

 private:
  bool is_warning(int signal) const;
  std::optional<double> stop_for_time_limit() const;
  std::optional<double> stop_for_total_time() const;

  Settings settings_;
  StopEvidence evidence_;
  std::optional<Fault> reason_;
  bool is_resumable_ = false;
  Duration earlier_save_{};
  std::optional<Duration> longest_save_;
  double began_ = 0;
  bool was_interrupted_ = false;
};

}  // namespace run::supervisor
