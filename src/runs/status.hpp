#pragma once

#include "runs/in_use.hpp"

namespace run::runs {

// The state of a run. It comes from the run's history and, if that records no end, from Slurm or the run's
// process.
struct Status {
  store::State state = store::State::kPending;
  std::optional<slurm::Job> job;
  bool batch = false;        // the job was submitted for this run, and is not the user's allocation
  std::string reason;        // why the run waits, or has ended
  std::string check_error;   // why the state could not be checked
  slurm::JobState in_slurm;  // set if Slurm was asked, and knows the job
  bool vanished = false;     // the run has ended, but its events do not say so

  bool has_ended() const { return state != store::State::kPending && state != store::State::kRunning; }
};

// Returns the run's status if its events record an end. It does not ask Slurm.
std::optional<Status> recorded_end(const store::History& history);

Status status_of(const store::History& history, const Probes& probes);

// Returns the cause that Slurm gives for the end of a run that has vanished.
Fault fault_of(const Status& vanished);

}  // namespace run::runs
