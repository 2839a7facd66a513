#pragma once

#include <functional>
#include <optional>
#include <string>

#include "slurm/controller.hpp"
#include "store/events.hpp"

// One writer at a time: whether something may still be at work in a run folder.
namespace run::runs {

// The questions that history alone cannot answer. Each throws an Error if it cannot tell.
struct Probes {
  std::function<bool(const store::Process&)> is_running;
  std::function<slurm::JobState(const slurm::Job&)> job_state;
  std::function<std::optional<slurm::Job>()> find_job;  // the one that runs this folder's script
};

Probes real_probes(const store::RunFolder& folder, const Env& env);

// Throws an Error for a process on another machine.
bool is_running_here(const store::Process& process, const store::RunFolder& folder);

struct Blocker {
  std::string who;  // "job 1234 is still in the queue"
  std::string hint;
  bool certain = true;
};

// What stands in the way of a new launch.
std::optional<Blocker> launch_blocker(const store::History& history, const Probes& probes);

// What stands in the way of a new attempt in the given job. An earlier life of that job does not.
std::optional<Blocker> attempt_blocker(const store::History& history,
                                       const std::optional<std::string>& job_id, const Probes& probes);

// Claims the run's next attempt. Throws if another is at work. Only a supervisor gives `progress`.
store::AttemptLog begin_attempt(const store::RunFolder& folder, const store::History& history,
                                const store::Allocation& allocation, const Env& env,
                                const std::optional<store::CheckpointProgress>& progress = {});

}  // namespace run::runs
