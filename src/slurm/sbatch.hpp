#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/process.hpp"
#include "slurm/job.hpp"

namespace run::slurm {

// What came of a submission. With no job and no refusal it is unclear: Slurm may have taken the job.
struct Answer {
  std::optional<Job> job;
  bool refused = false;
  std::string message;  // what sbatch said besides the id
};

Answer read_answer(const Output& sbatch);

// Whether a refusal is for want of a controller, and says nothing about the job.
bool is_unreachable(const Answer& answer);

// The environment to submit from: without what an outer job left behind, and without the SBATCH_*
// variables that would beat one of the script's options, given by their long names.
Env submission_env(Env env, const Strings& options);

// Gives up, with an unclear answer, once `cancel_fd` is readable.
Answer submit(const fs::path& script, const Env& env, int cancel_fd, Strings options = {});

// Asks whether Slurm would take the job. The answer names none.
Answer test_submit(const fs::path& script, const Env& env, Strings options = {});

}  // namespace run::slurm
