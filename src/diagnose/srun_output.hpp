#pragma once

#include "base/fault.hpp"
#include "base/text.hpp"

// What srun, and workers that never reached their coordinator, have written to the job's log.
namespace run::diagnose {

struct SilentJobStep {
  std::string host;    // where srun ran
  std::string detail;  // how it ended
  std::string output;
  bool overlaps = false;  // with a job step that Slurm may still count
  // Slurm 22.05 starts a requeued job without its GPUs if a dead node was the last to leave it.
  bool is_first_of_requeued_job = false;
  bool follows_another = false;  // in this allocation
};

// The fault of a job step whose workers reported none.
Fault explain_srun(const SilentJobStep& step);

Strings nodes_that_srun_cannot_reach(const std::string& output);

}  // namespace run::diagnose
