#pragma once

#include "supervisor/job_access.hpp"
#include "supervisor/policy.hpp"

// Requeueing a run, and checking whether it may continue when its job starts again.
namespace run::supervisor {

Strings hosts_in(const std::string& list);

// Returns the job's excluded nodes plus the `unwanted` ones, as long as enough nodes are left for the job.
Strings exclusions(const slurm::Placement& placement, const Strings& unwanted);
Strings exclusions_for(JobAccess& access, const Strings& unwanted);

// Records the decision and requeues the job. If Slurm refuses, it submits a follow-up job, and if that is
// refused too, it ends the run. It throws an Error if the decision must be made again, because the controller
// does not answer or the job's state has changed.
void requeue_run(JobAccess& access, const slurm::JobState& job, const Decision& decision);

// Slurm may requeue a job whose run has already ended. In that case this returns the status to exit with.
std::optional<int> refuse_to_start(JobAccess& access, const Rules& rules);

int exit_status_of(store::State state);

}  // namespace run::supervisor
