#pragma once

#include <optional>

#include "base/fault.hpp"
#include "base/units.hpp"
#include "slurm/controller.hpp"
#include "store/history.hpp"

// Finds out why an attempt must stop. The signal alone does not tell, since Slurm sends the same one for
// every reason.
namespace run::supervisor {

struct StopEvidence {
  std::optional<store::Request> request;
  int signal = 0;                 // the signal that the supervisor received
  bool must_end_at_once = false;  // SIGQUIT, or a second Ctrl-C
  bool warned = false;            // the signal that sbatch's --signal asks for has come

  std::optional<slurm::JobState> job;
  int life = 0;                      // how often the job had been requeued when this allocation began
  std::optional<int64_t> grace_end;  // end of the grace time, if a preemption was seen while the job ran

  bool near_time_limit = false;
  bool near_total_time = false;

  bool is_requeued() const { return job && job->restarts > life; }
};

bool is_preempted(const slurm::JobState& job);

std::optional<Fault> reason_to_stop(const StopEvidence& evidence);

// How long before a time limit to stop. To leave time for training, `wanted` counts for at most a third of
// the limit, and the time that saves need for at most half.
Duration margin_for(Duration limit, Duration wanted, Duration longest_save = {});

}  // namespace run::supervisor
