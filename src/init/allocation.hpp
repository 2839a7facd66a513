#pragma once

#include <map>
#include <optional>

#include "base/text.hpp"

namespace run::init {

// Collects the sbatch or srun options that count nodes, tasks, CPUs and GPUs, and computes the totals as
// Slurm does.
class Allocation {
 public:
  // Records the option if it is one of these counts. Returns whether it was.
  bool take(const std::string& name, const std::string& value);

  std::optional<int64_t> given(const std::string& name) const;

  // Returns nothing if the options let Slurm choose the number of nodes.
  std::optional<int64_t> fixed_nodes() const;
  int64_t nodes() const { return fixed_nodes().value_or(1); }
  int64_t tasks() const;
  int64_t gpus() const;  // the total over all nodes
  const std::string& gpu_type() const { return gpu_type_; }

  // The SLURM_* variables that these options set in a job script.
  std::map<std::string, std::string> variables() const;

 private:
  bool take_gpus(const std::string& name, const std::string& value);
  std::optional<int64_t> gpus_per_node() const;

  std::map<std::string, int64_t> counts_;  // by the option's name
  std::string gpu_type_;
};

inline int64_t divide_up(int64_t total, int64_t parts) { return (total + parts - 1) / parts; }

}  // namespace run::init
