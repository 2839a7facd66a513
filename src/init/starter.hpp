#pragma once

#include "base/env.hpp"
#include "slurm/accounting.hpp"
#include "slurm/cluster.hpp"

namespace run::init {

// What `run init` has found out about the current folder, the user and the cluster.
struct Surroundings {
  std::string folder;                        // the name of the current folder
  std::vector<slurm::Partition> partitions;  // none if there is no Slurm to ask
  slurm::Accounting accounting;
  std::string script;         // the Python file that seems to be the program; may be empty
  Strings already_set;        // the keys that the user's ~/.config/run/config.toml sets
  std::string own_partition;  // these three are the values of [slurm] in that file
  std::string own_account;
  std::string own_qos;
  bool has_scratch = false;  // whether $SCRATCH is set
};

// Looks at this folder, the user's own config and the cluster.
Surroundings look_around(const Env& env);

// A short config, with comments, for one GPU of this cluster.
std::string starter_config(const Surroundings& here);

}  // namespace run::init
