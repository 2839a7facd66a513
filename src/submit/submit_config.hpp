#pragma once

#include "submit/launch.hpp"

namespace run::submit {

struct SubmitOptions {
  std::string file;
  Strings overrides;
  bool dry_run = false;
  std::optional<std::string> from;    // RUN or RUN:CHECKPOINT
  std::optional<std::string> extend;  // a sweep
  LaunchOptions launch;
};

// Checks the config, creates its run or sweep, and starts it. Returns the status to exit with.
int submit_config(const SubmitOptions& options, const Invocation& invocation);

}  // namespace run::submit
