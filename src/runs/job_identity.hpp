#pragma once

#include "slurm/controller.hpp"
#include "store/history.hpp"

// Whether a job in Slurm's queue belongs to a run. Its number does not tell: Slurm gives numbers out again
// after it has lost its state, and a copy of a run folder has the numbers of the original.
namespace run::runs {

// `job` is what Slurm says of a number in the run's history.
bool is_job_of(const slurm::JobState& job, const store::RunFolder& folder, const store::History& history);

// False if the process, which runs on this machine, keeps the events of another folder, such as the one that
// this is a copy of.
bool is_process_of(const store::Process& process, const store::RunFolder& folder);

// The id of the live job that runs this script, for when sbatch gave no clear answer. For an array, it is the
// array's id.
std::optional<std::string> find_job_running(const slurm::Queue& queue, const fs::path& script,
                                            const std::string& run_id);

// The live job of the run's current launch, found in that way. In an array, it is the run's own task.
std::optional<slurm::Job> job_of_launch(const slurm::Queue& queue, const store::RunFolder& folder,
                                        const store::History& history);

}  // namespace run::runs
