#pragma once

#include "submit/launch.hpp"

namespace run::submit {

struct SubmitOptions {
  std::string file;
  Strings overrides;
  bool dry_run = false;
  LaunchOptions launch;
};

// Checks the config, creates its run or sweep, and starts it. Returns the status to exit with.
int submit_config(const SubmitOptions& options, const Invocation& invocation);

}  // namespace run::submit
