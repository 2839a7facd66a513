#pragma once

#include <optional>

#include "config/config.hpp"
#include "submit/invocation.hpp"

namespace run::submit {

struct WorkOptions {
  std::string target;  // a run folder, or a config file from which the coordinator makes a new run
  Strings overrides;
  std::optional<int> attempt;  // from the supervisor, if there is one
  bool local = false;          // ignore the launcher that the environment shows
  bool tidy = false;           // only remove the node's folder
};

// Makes this process a worker, and returns the status to exit with.
int run_as_worker(const WorkOptions& options, const Invocation& invocation);

// The same for a new run of a config that is already loaded.
int run_as_worker(const config::Config& config, const Invocation& invocation);

}  // namespace run::submit
