#pragma once

#include "slurm/controller.hpp"
#include "store/history.hpp"

// Whether a job in Slurm's queue belongs to a run. Its number does not tell: Slurm gives numbers out again
// after it has lost its state, and a copy of a run folder has the numbers of the original.
namespace run::supervise {

// `job` is what Slurm says of a number in the run's history.
bool is_job_of(const slurm::JobState& job, const store::RunFolder& folder, const store::History& history);

// The run's living job, for a launch that sbatch gave no clear answer to. Of an array, the array's own id.
std::optional<std::string> find_job_running(const slurm::Queue& queue, const fs::path& script,
                                            const std::string& run_id);

// The same for the run's current launch, and with the task's id if that is part of an array.
std::optional<slurm::Job> job_of_launch(const slurm::Queue& queue, const store::RunFolder& folder,
                                        const store::History& history);

}  // namespace run::supervise
