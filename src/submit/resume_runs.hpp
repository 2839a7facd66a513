#pragma once

#include "submit/launch.hpp"

namespace run::submit {

struct ResumeOptions {
  std::string run = "last";
  Strings overrides;
  std::optional<std::string> from;
  bool failed = false;
  bool force = false;
  bool refresh_code = false;
  LaunchOptions launch;
};

// Resumes a run, or the unfinished points of a sweep. Returns the exit status.
int resume_runs(ResumeOptions options, const Invocation& invocation);

}  // namespace run::submit
