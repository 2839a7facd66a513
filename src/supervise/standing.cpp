#include "supervise/standing.hpp"

#include <fmt/format.h>

#include <map>

#include "base/error.hpp"

namespace run::supervise {
namespace {

using store::State;

Standing whereabouts(const store::History& history) {
  const store::Launch* launch = history.current_launch();
  const store::Attempt* attempt = history.current_attempt();
  Standing standing;
  standing.batch = attempt != nullptr ? attempt->batch : launch != nullptr && !launch->local;
  if (launch != nullptr && launch->job_id && (attempt == nullptr || attempt->job_id == launch->job_id)) {
    standing.job = {*launch->job_id, launch->cluster};
  } else if (attempt != nullptr && attempt->job_id) {
    standing.job = {*attempt->job_id, attempt->cluster};
  }
  return standing;
}

std::optional<store::Request> request_to(const store::History& history, const Standing& standing) {
  const store::Attempt* attempt = history.current_attempt();
  auto request = store::request_for(history.requests, history.launch_number(),
                                    standing.job ? std::optional(standing.job->id) : std::nullopt);
  // The user's own launcher starts a run again without a new launch.
  return request && attempt != nullptr && !attempt->supervised && request->time < attempt->time ? std::nullopt
                                                                                                : request;
}

// Sets the state if the run is alive. Throws an Error if it cannot tell.
bool check_alive(const store::History& history, const Probes& probes, Standing& standing) {
  const store::Launch* launch = history.current_launch();
  const store::Attempt* attempt = history.current_attempt();
  if (standing.batch && !standing.job) {
    if (launch != nullptr && !launch->answered && probes.is_running(launch->process)) return true;
    standing.job = probes.find_job();
    if (!standing.job) return false;
  }
  if (standing.job) {
    const slurm::JobState& job = standing.in_slurm = probes.job_state(*standing.job);
    if (!job.is_alive()) return false;
    const bool leaving = job.name == "COMPLETING" && job.restarts == (attempt != nullptr ? attempt->life : 0);
    standing.state = job.is_running() || leaving ? State::kRunning : State::kPending;
    if (standing.state == State::kPending && job.reason != "None") standing.reason = job.reason;
    if (standing.batch) return true;
  }
  if (attempt == nullptr && launch == nullptr) return false;
  const bool in_line = attempt == nullptr && launch->in_line;
  if (in_line && request_to(history, standing)) return false;
  standing.state = in_line ? State::kPending : State::kRunning;
  if (in_line) standing.reason = "it waits for its turn";
  const store::Process& process = attempt != nullptr ? attempt->process : launch->process;
  // In an allocation, its being alive must do for a process on another node.
  return (standing.job && process.host != host_name()) || probes.is_running(process);
}

void explain_absence(const store::History& history, Standing& standing) {
  const store::Attempt* attempt = history.current_attempt();
  const std::string stop =
      attempt != nullptr && attempt->stop && !attempt->verdict ? attempt->stop->cause : "";
  standing.vanished = true;
  standing.state = State::kFailed;
  standing.reason = "its process is gone";
  if (standing.batch && !standing.job) standing.reason = "Slurm has no job for it";
  if (standing.job && !standing.in_slurm.is_alive())
    standing.reason =
        fmt::format("job {} {}", standing.job->id,
                    standing.in_slurm.name.empty() ? "is gone" : "ended as " + standing.in_slurm.name);
  if (attempt == nullptr && history.current_launch() == nullptr) {
    standing.reason = history.launches.empty() ? "it was never started"
                                               : "Slurm refused it: " + history.launches.back().refusal;
  }
  if (stop == cause::kInterrupted) standing.state = State::kStopped;
  if (stop == cause::kCancelled || standing.in_slurm.name == "CANCELLED") standing.state = State::kCancelled;
  if (const auto request = request_to(history, standing)) {
    standing.state = request->cancel ? State::kCancelled : State::kStopped;
    standing.reason = request->cancel ? "it was cancelled on request" : "it was stopped on request";
  }
}

}  // namespace

std::optional<Standing> recorded_end(const store::History& history) {
  const store::Attempt* attempt = history.current_attempt();
  const auto state = attempt != nullptr ? attempt->final_state() : std::nullopt;
  if (!state) return std::nullopt;
  Standing standing = whereabouts(history);
  standing.state = *state;
  standing.reason = attempt->verdict ? attempt->verdict->reason : attempt->detail;
  if (*state == State::kStopped && request_to(history, standing).value_or(store::Request{}).cancel)
    standing.state = State::kCancelled;
  return standing;
}

Standing standing_of(const store::History& history, const Probes& probes) {
  if (auto ended = recorded_end(history)) return *ended;
  Standing standing = whereabouts(history);
  try {
    if (!check_alive(history, probes, standing)) explain_absence(history, standing);
  } catch (const Error& error) {
    const store::Attempt* attempt = history.current_attempt();
    standing.doubt = error.what();
    if (attempt != nullptr) standing.state = attempt->verdict ? attempt->verdict->state : State::kRunning;
  }
  return standing;
}

Fault fault_of(const Standing& vanished) {
  static const std::map<std::string, const char*> kCauses{{"TIMEOUT", cause::kTimeLimit},
                                                          {"PREEMPTED", cause::kPreempted},
                                                          {"NODE_FAIL", cause::kNodeLost},
                                                          {"BOOT_FAIL", cause::kNodeLost},
                                                          {"OUT_OF_MEMORY", cause::kOom}};
  const auto known = kCauses.find(vanished.in_slurm.name);
  const char* by_slurm = known != kCauses.end() ? known->second : cause::kUnknown;
  return {.cause = vanished.state == State::kFailed ? by_slurm : name_of(vanished.state),
          .detail = vanished.reason};
}

}  // namespace run::supervise
