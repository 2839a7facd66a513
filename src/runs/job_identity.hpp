#pragma once

#include "slurm/controller.hpp"
#include "store/history.hpp"

// Decides whether a job in Slurm's queue belongs to a run. The job's number is not enough: Slurm reuses
// numbers after it has lost its state, and a copy of a run folder records the same numbers as the original.
namespace run::runs {

// `job` is Slurm's record for a job number that appears in the run's history.
bool is_job_of(const slurm::JobState& job, const store::RunFolder& folder, const store::History& history);

// The process must run on this machine. Returns false if it writes to another run folder, such as the
// original of which this one is a copy.
bool is_process_of(const store::Process& process, const store::RunFolder& folder);

// A busy controller may take a job, and answer too late for sbatch. This looks for that job in the queue. It
// passes over `old_job`, and over jobs that are ending. It also returns nothing if the controller fails.
std::optional<slurm::Job> find_submitted_job(const slurm::Controller& controller, const fs::path& script,
                                             const std::string& run_id, const std::string& old_job = "");

// Finds the live job of the run's current launch in the same way. In an array, it returns the run's own task.
std::optional<slurm::Job> job_of_launch(const slurm::Queue& queue, const store::RunFolder& folder,
                                        const store::History& history);

}  // namespace run::runs
