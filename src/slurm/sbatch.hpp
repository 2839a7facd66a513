#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/process.hpp"
#include "slurm/job.hpp"

namespace run::slurm {

// The result of a submission. If there is no job and no refusal, Slurm may or may not have accepted the job.
struct Answer {
  std::optional<Job> job;
  bool refused = false;
  std::string message;  // what sbatch said besides the id
};

Answer read_answer(const Output& sbatch);

// Whether sbatch failed because it could not reach a controller, which says nothing about the job.
bool is_unreachable(const Answer& answer);

// Returns the environment for sbatch. It removes the variables of an enclosing job, and the SBATCH_*
// variables that would override the script's `options`, which are given by their long names.
Env submission_env(Env env, const Strings& options);

// Once `cancel_fd` is readable, it stops waiting and returns an answer with no job and no refusal.
Answer submit(const fs::path& script, const Env& env, int cancel_fd, Strings options = {});

// Asks whether Slurm would accept the job, without submitting it.
Answer test_submit(const fs::path& script, const Env& env, Strings options = {});

// Whether Slurm has refused the job because of a limit on the user's queued jobs.
bool is_over_submit_limit(const Answer& answer);

// How many more jobs like this one the user may queue now, up to `wanted`, which must fit into one job array.
int64_t room_in_queue(const fs::path& script, const Env& env, int64_t wanted);

// Whether the answer of `test_submit` says that the cluster has no nodes for the job, however long it waits.
bool finds_no_nodes(const Answer& test);

}  // namespace run::slurm
