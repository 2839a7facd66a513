#pragma once

#include <map>
#include <optional>

#include "init/known_options.hpp"

namespace run::init {

// The options of sbatch or srun that count nodes, tasks, CPUs and GPUs, and what Slurm makes of them.
class Allocation {
 public:
  // Takes note of the option, and returns whether it is such a count.
  bool take(const std::string& name, const std::string& value);

  std::optional<int64_t> given(const std::string& name) const;

  // Nothing if Slurm may choose the number.
  std::optional<int64_t> fixed_nodes() const;
  int64_t nodes() const { return fixed_nodes().value_or(1); }
  int64_t tasks() const;
  int64_t gpus() const;  // of all nodes
  const std::string& gpu_type() const { return gpu_type_; }

  // Those of Slurm's variables in a job script that follow from these options.
  std::map<std::string, std::string> variables() const;

 private:
  bool take_gpus(const std::string& name, const std::string& value);
  std::optional<int64_t> gpus_per_node() const;

  std::map<std::string, int64_t> counts_;  // by the option's name
  std::string gpu_type_;
};

inline int64_t divide_up(int64_t total, int64_t parts) { return (total + parts - 1) / parts; }

}  // namespace run::init
