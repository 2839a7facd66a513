#pragma once

#include <optional>

#include "config/config.hpp"
#include "store/run_folder.hpp"
#include "submit/invocation.hpp"

namespace run::submit {

struct WorkOptions {
  std::optional<store::RunFolder> folder;  // without one, the coordinator makes a new run
  std::optional<int> attempt;              // from the supervisor, if there is one
  bool local = false;                      // ignore the launcher that the environment shows
  bool tidy = false;                       // only remove the node's folder
};

// Makes this process a worker, and returns the status to exit with.
int work(const config::Config& config, const WorkOptions& options, const Invocation& invocation);

// Throws a UsageError if this node does not have the folder.
store::RunFolder find_on_this_node(const fs::path& dir);

}  // namespace run::submit
