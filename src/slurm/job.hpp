#pragma once

#include <string>

#include "base/units.hpp"

namespace run::slurm {

// How long to wait for an answer that a decision depends on. A busy controller may take half a minute.
constexpr Duration kControllerTimeout = std::chrono::minutes(2);

struct Job {
  std::string id;       // "1234", or "1234_7" in an array
  std::string cluster;  // empty unless sbatch named one
  // A task of an array has a number of its own too, its SLURM_JOB_ID. Asked for "1234_7", the controller
  // sends the records of the whole array, and asked for this number, only the task's. But one task's number
  // is also the array's, so it must never be used to change a job.
  std::string task_number;

  bool operator==(const Job&) const = default;
};

}  // namespace run::slurm
