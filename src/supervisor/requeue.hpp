#pragma once

#include "supervisor/job_access.hpp"
#include "supervisor/policy.hpp"

// Sending a run back to Slurm's queue, and taking it up again when its job starts.
namespace run::supervisor {

Strings hosts_in(const std::string& list);

// The job's list of excluded nodes, with as many of `unwanted` added as leave it enough to run on.
Strings exclusions(const slurm::Placement& placement, const Strings& unwanted);
Strings exclusions_for(JobAccess& access, const Strings& unwanted);

// Requeues the job, or else submits a follow-up job, or ends the run if Slurm takes neither. It records that
// first. It throws an Error if the decision must be made again, since the controller does not answer or the
// job's state has changed.
void requeue_run(JobAccess& access, const slurm::JobState& job, const Decision& decision);

// Slurm may bring back a job whose run is over. Returns the status to exit with if so.
std::optional<int> refuse_to_start(JobAccess& access, const Rules& rules);

int exit_status_of(store::State state);

}  // namespace run::supervisor
