#pragma once

#include <string>

#include "plan/job.hpp"

namespace run::plan {

// The lines that start with #SBATCH.
std::string render_directives(const Options& options);

// The job as an sbatch script, from templates/job.sbatch. If it is `gated`, it first checks that the runs
// which it comes after have completed.
std::string render_script(const Job& job, bool has_dependencies = false);

// What --local runs in place of that: the same supervisor and worker, without srun.
Strings local_command(const config::Config& config, const std::filesystem::path& run_dir,
                      const std::string& run_id);

}  // namespace run::plan
