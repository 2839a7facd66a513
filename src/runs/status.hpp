#pragma once

#include "runs/in_use.hpp"

namespace run::runs {

// Where a run stands: its history, checked against Slurm or its process while that leaves the end open.
struct Status {
  store::State state = store::State::kPending;
  std::optional<slurm::Job> job;
  bool batch = false;        // the job is the run's own
  std::string reason;        // why it waits, or has ended
  std::string check_error;   // why it could not be checked
  slurm::JobState in_slurm;  // if Slurm was asked, and knows the job
  bool vanished = false;     // it has ended, and its events do not say so

  bool has_ended() const { return state != store::State::kPending && state != store::State::kRunning; }
};

// By the events alone; nothing unless they say that the run has ended.
std::optional<Status> recorded_end(const store::History& history);

Status status_of(const store::History& history, const Probes& probes);

// The cause of a vanished run's end, by Slurm's word.
Fault fault_of(const Status& vanished);

}  // namespace run::runs
