#include "diagnose/srun_output.hpp"

#include "base/error.hpp"
#include "store/run_folder.hpp"

namespace run::diagnose {
namespace {

// A worker that fails before it has a coordinator can only print why. If none has, srun may have.
Error first_error_in(const std::string& output) {
  constexpr std::string_view kError = "error: ";
  constexpr std::string_view kHint = "  hint: ";
  const Strings lines = split(output, '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!lines[i].starts_with(kError)) continue;
    const bool has_hint = i + 1 < lines.size() && lines[i + 1].starts_with(kHint);
    return Error(lines[i].substr(kError.size()), has_hint ? lines[i + 1].substr(kHint.size()) : "");
  }
  constexpr std::string_view kOfSrun = "srun: error: ";
  const auto own =
      std::ranges::find_if(lines, [&](const std::string& line) { return line.starts_with(kOfSrun); });
  return Error(own != lines.end() ? own->substr(kOfSrun.size()) : "");
}

const char* cause_of(const SilentJobStep& step) {
  const std::string said = last_lines(step.output, 4);
  if (contains(said, "Unable to contact slurm controller") ||
      (contains(said, "Socket timed out") && !contains(said, "Task launch")))
    return cause::kController;
  if (!contains(said, "Unable to create step")) return cause::kLaunch;
  // After an outage, the controller may not yet know that the previous job step has ended.
  if (step.overlaps || (step.follows_another && contains(said, "Memory required by task")))
    return cause::kController;
  return step.is_first_of_requeued_job ? cause::kAllocation : cause::kLaunch;
}

}  // namespace

Fault explain_srun(const SilentJobStep& step) {
  const Error error = first_error_in(step.output);
  const std::string cause = cause_of(step);
  const std::string why =
      cause == cause::kAllocation ? "Slurm refused to start a job step in the requeued job" : error.what();
  return {.cause = cause,
          .host = step.host,
          .detail = step.detail + (why.empty() ? ", and no worker said why" : ": " + why),
          .hint = error.hint(),
          .log_tail = last_lines(step.output, 12),
          .log = store::RunFolder{}.job_log().filename()};
}

// "srun: error: Task launch for StepId=7.1 failed on node gpu02: Communication connection failure"
Strings nodes_that_srun_cannot_reach(const std::string& output) {
  constexpr std::string_view kBefore = " failed on node ";
  Strings hosts;
  for (const std::string& line : split(output, '\n')) {
    const size_t at = line.find(kBefore);
    if (contains(line, "Task launch for ") && at != std::string::npos &&
        contains_any(line, {"Communication connection failure", "Socket timed out", "Connection refused",
                            "Connection timed out", "No route to host"}))
      hosts.push_back(split(line.substr(at + kBefore.size()), ':').front());
  }
  return hosts;
}

}  // namespace run::diagnose
