#pragma once

#include "slurm/controller.hpp"
#include "slurm/sbatch.hpp"
#include "supervisor/context.hpp"
#include "supervisor/policy.hpp"

// Reaching a verdict on an attempt with the facts at hand, and carrying it out.
namespace run::supervisor {

store::CheckpointProgress progress_of(const Context& run);

// The job's list of excluded nodes, with as many of `unwanted` added as leave it enough to run on.
Strings exclusions(const slurm::Placement& placement, const Strings& unwanted);

// `job` is the controller's latest answer.
Decision judge(const Context& run, const store::History& history, const std::optional<slurm::JobState>& job,
               bool can_restart);

void record_answer(store::LaunchLog& log, const slurm::Answer& answer);

struct FollowUp {
  std::optional<slurm::Job> job;
  std::optional<std::string> refusal;
};

// Submits the run's script again, as a launch that keeps its budgets. Throws an Error if the controller does
// not answer.
FollowUp submit_follow_up(const Context& run, const Strings& options, const Strings& after = {});

// Sends the run back to the queue, by a requeue or else as a follow-up job, or ends it if Slurm takes
// neither. Records that first. Throws an Error if it is to be judged again, since the controller does not
// answer or the job's state has changed.
void requeue_run(const Context& run, store::AttemptLog& log, const slurm::JobState& job,
                 const Decision& decision);

// Records the end of the run, and runs notify.command.
void end_run(const Context& run, store::AttemptLog& log, const store::Verdict& verdict);

}  // namespace run::supervisor
