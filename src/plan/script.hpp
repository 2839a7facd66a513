#pragma once

#include <string>

#include "plan/job.hpp"

namespace run::plan {

// The job as an sbatch script, from templates/job.sbatch.
std::string render_script(const Job& job);

}  // namespace run::plan
