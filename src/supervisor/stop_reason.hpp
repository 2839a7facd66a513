#pragma once

#include <optional>

#include "base/fault.hpp"
#include "base/units.hpp"
#include "slurm/controller.hpp"
#include "store/history.hpp"

// Why an attempt must stop. A signal does not tell: Slurm sends the same one for every reason.
namespace run::supervisor {

struct StopEvidence {
  std::optional<store::Request> request;
  int signal = 0;       // that the supervisor got
  bool insist = false;  // a second Ctrl-C
  bool warned = false;  // by the signal that sbatch's --signal asks for

  std::optional<slurm::JobState> job;
  int life = 0;                      // how often the job had been requeued when this allocation began
  std::optional<int64_t> grace_end;  // of a preemption that was seen while the job still ran

  bool near_time_limit = false;
  bool near_total_time = false;

  bool is_requeued() const { return job && job->restarts > life; }
};

bool is_preempted(const slurm::JobState& job);

std::optional<Fault> reason_to_stop(const StopEvidence& evidence);

// How long before a limit to stop: short limits must leave time to train.
Duration margin_for(Duration limit, Duration wanted);

}  // namespace run::supervisor
