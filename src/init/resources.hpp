#pragma once

#include "init/directives.hpp"
#include "init/launch_line.hpp"

namespace run::init {

// The totals of a job. Each is a number, or a word such as "unknown".
struct JobSize {
  std::string nodes;
  std::string ranks;
  std::string cpus;
  std::string gpus;
};

struct ConvertedResources {
  JobSize before;
  JobSize after;
  int64_t ranks = 1;      // the number of ranks that run starts
  Allocation allocation;  // what the config requests from Slurm
};

// Writes the numbers of nodes, ranks, CPUs and GPUs to the draft. A number that is unknown, or differs from
// the script's, is listed as not converted. `chooses_gpus` says that the script sets CUDA_VISIBLE_DEVICES.
ConvertedResources convert_resources(const Directives& directives, const LaunchLine& launch, size_t line,
                                     bool chooses_gpus, ScriptDraft& draft);

}  // namespace run::init
