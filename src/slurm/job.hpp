#pragma once

#include <string>

namespace run::slurm {

struct Job {
  std::string id;       // "1234", or "1234_7" in an array
  std::string cluster;  // empty unless sbatch named one

  bool operator==(const Job&) const = default;
};

}  // namespace run::slurm
