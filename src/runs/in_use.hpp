#pragma once

#include <functional>
#include <optional>
#include <string>

#include "slurm/controller.hpp"
#include "store/events.hpp"

// Checks whether a job or a process may still write to a run folder, which must have only one writer.
namespace run::runs {

// The checks that need more than the run's history. Each throws an Error if it cannot get an answer.
struct Probes {
  std::function<bool(const store::Process&)> is_running;
  std::function<slurm::JobState(const slurm::Job&)> job_state;
  std::function<std::optional<slurm::Job>()> find_job;  // finds the job that runs this folder's script
};

Probes real_probes(const store::RunFolder& folder, const Env& env);

// Throws an Error for a process on another machine.
bool is_running_here(const store::Process& process, const store::RunFolder& folder);

// Whether the run shares this job with other points, and is not running in it now.
bool waits_in_shared_job(const store::History& history, const slurm::JobState& job);

struct Blocker {
  std::string who;  // "job 1234 is still in the queue"
  std::string hint;
  bool certain = true;
};

// Returns what prevents a new launch, if anything does.
std::optional<Blocker> launch_blocker(const store::History& history, const Probes& probes);

// Returns what prevents a new attempt in the given job. An attempt that this job made before it was requeued
// does not.
std::optional<Blocker> attempt_blocker(const store::History& history,
                                       const std::optional<std::string>& job_id, const Probes& probes);

// Whether Slurm has requeued this job since the given allocation, and the run has gone on in the new one. A
// supervisor can find that if its node was cut off, or the file system stalled, while it started.
bool is_out_of_date(const store::History& history, const store::Allocation& allocation);

// Claims the run's next attempt, and throws if another is still running. Only a supervisor passes `progress`.
store::AttemptLog begin_attempt(const store::RunFolder& folder, const store::History& history,
                                const store::Allocation& allocation, const Env& env,
                                const std::optional<store::CheckpointProgress>& progress = {});

}  // namespace run::runs
