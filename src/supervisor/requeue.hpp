#pragma once

#include "supervisor/job_access.hpp"
#include "supervisor/policy.hpp"

// Requeueing a run, and checking whether it may continue when its job starts again.
namespace run::supervisor {

Strings hosts_in(const std::string& list);

// Returns the job's excluded nodes plus the `unwanted` ones, as long as enough nodes are left for the job.
// The nodes that only earlier runs have found to be bad are the first to be allowed again.
Strings exclusions(const slurm::Placement& placement, Strings unwanted);
Strings exclusions_for(JobAccess& access, const Strings& unwanted);

// A requeued job cannot start again until Slurm has given its lost node up, which takes SlurmdTimeout.
bool is_held_by_lost_node(const slurm::JobState& job, const Strings& lost);

// Records the decision and requeues the job. If the job holds a lost node, has a shortened time limit, or
// Slurm refuses, it submits a follow-up job instead, and the caller must end this job. A point of a shared
// job only records the decision. If Slurm refuses both, it ends the run and returns false. It throws an Error
// if the decision must be made again, because the controller does not answer or the job's state has changed.
bool requeue_run(JobAccess& access, const slurm::JobState& job, const Decision& decision);

// Slurm may requeue a job whose run has already ended. In that case this returns the status to exit with.
std::optional<int> refuse_to_start(JobAccess& access, const Rules& rules);

// A follow-up job may start while the job before it is still ending. If that job had lost its supervisor but
// not its coordinator, its ranks may still be saving. The first attempt waits for this to be false, but at
// most this long.
bool earlier_job_may_have_ranks(JobAccess& access, const store::History& history);
constexpr Duration kLongestWaitForEarlierJob = std::chrono::minutes(1);

int exit_status_of(store::State state);

}  // namespace run::supervisor
