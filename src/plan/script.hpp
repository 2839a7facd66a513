#pragma once

#include <string>

#include "plan/job.hpp"

namespace run::plan {

// The lines that start with #SBATCH.
std::string render_directives(const Options& options);

// Renders the job's sbatch script from templates/job.sbatch. With `has_dependencies`, the script first checks
// that the runs named by --after have completed.
std::string render_script(const Job& job, bool has_dependencies = false);

// The command that --local runs instead of the script: the same supervisor and worker, without srun.
Strings local_command(const config::Config& config, const std::filesystem::path& run_dir,
                      const std::string& run_id);

}  // namespace run::plan
