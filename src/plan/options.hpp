#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "plan/placeholders.hpp"

namespace run::plan {

// One option of sbatch or srun.
struct Option {
  std::string name;  // a long name without its dashes, or a short one with its dash
  std::optional<std::string> value;

  // "--name=value", or "-x" and "value".
  Strings words() const;

  bool operator==(const Option&) const = default;
};

using Options = std::vector<Option>;

Strings names_of(const Options& options);

// Parses slurm.sbatch_args or slurm.srun_args. An option may be written as "--a=b", "-a b", "-ab", or as the
// two items "-a" and "b".
Options read_options(const config::Config& config, std::string_view key, const Placeholders& placeholders);

}  // namespace run::plan
