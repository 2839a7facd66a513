#include "runs/status.hpp"

#include <fmt/format.h>

#include <map>

#include "base/error.hpp"

namespace run::runs {
namespace {

using store::State;

Status whereabouts(const store::History& history) {
  const store::Launch* launch = history.current_launch();
  const store::Attempt* attempt = history.current_attempt();
  Status status;
  status.batch = attempt != nullptr ? attempt->batch : launch != nullptr && !launch->local;
  if (launch != nullptr && launch->job_id && (attempt == nullptr || attempt->job_id == launch->job_id)) {
    status.job = {*launch->job_id, launch->cluster};
  } else if (attempt != nullptr && attempt->job_id) {
    status.job = {*attempt->job_id, attempt->cluster};
  }
  return status;
}

std::optional<store::Request> request_to(const store::History& history, const Status& status) {
  const store::Attempt* attempt = history.current_attempt();
  auto request = store::request_for(history.requests, history.launch_number(),
                                    status.job ? std::optional(status.job->id) : std::nullopt);
  // A launcher of the user's own starts a run again without recording a launch, which makes an older request
  // void.
  return request && attempt != nullptr && !attempt->supervised && request->time < attempt->time ? std::nullopt
                                                                                                : request;
}

// Sets the state if the run is alive. Throws an Error if that cannot be checked.
bool check_alive(const store::History& history, const Probes& probes, Status& status) {
  const store::Launch* launch = history.current_launch();
  const store::Attempt* attempt = history.current_attempt();
  if (status.batch && !status.job) {
    // A follow-up is submitted from a node that may be lost too. Until it is known, the job before stands for
    // it.
    const bool follows = launch != nullptr && launch->follows && !history.attempts.empty();
    const store::Attempt* last = follows ? &history.attempts.back() : nullptr;
    if (launch != nullptr && !launch->answered && !follows && probes.is_running(launch->process)) return true;
    if (last != nullptr && last->job_id && probes.job_state({*last->job_id, last->cluster}).is_alive())
      status.job = {*last->job_id, last->cluster};
    if (!status.job) status.job = probes.find_job();
    if (!status.job) return false;
  }
  if (status.job) {
    const slurm::JobState& job = status.in_slurm = probes.job_state(*status.job);
    if (!job.is_alive()) return false;
    const bool leaving = job.name == "COMPLETING" && job.restarts == (attempt != nullptr ? attempt->life : 0);
    status.state = job.is_running() || leaving ? State::kRunning : State::kPending;
    if (status.state == State::kPending && job.reason != "None") status.reason = job.reason;
    if (waits_in_shared_job(history, job)) {
      if (job.is_running()) status.reason = "it waits for other points of its job";
      status.state = State::kPending;
      return !request_to(history, status);
    }
    if (status.batch) return true;
  }
  if (attempt == nullptr && launch == nullptr) return false;
  const bool in_line = attempt == nullptr && launch->in_line;
  if (in_line && request_to(history, status)) return false;
  status.state = in_line ? State::kPending : State::kRunning;
  if (in_line) status.reason = "it waits for its turn";
  const store::Process& process = attempt != nullptr ? attempt->process : launch->process;
  // A process on another node cannot be checked from here, so it counts as alive while its allocation is.
  return (status.job && process.host != host_name()) || probes.is_running(process);
}

void explain_absence(const store::History& history, Status& status) {
  const store::Attempt* attempt = history.current_attempt();
  const std::string stop =
      attempt != nullptr && attempt->stop && !attempt->verdict ? attempt->stop->cause : "";
  status.vanished = true;
  status.state = State::kFailed;
  status.reason = "its process is gone";
  if (status.batch && !status.job) status.reason = "Slurm has no job for it";
  if (status.job && !status.in_slurm.is_alive())
    status.reason =
        fmt::format("job {} {}", status.job->id,
                    status.in_slurm.name.empty() ? "is gone" : "ended as " + status.in_slurm.name);
  if (attempt == nullptr && history.current_launch() == nullptr) {
    status.reason = history.launches.empty() ? "it was never started"
                                             : "Slurm refused it: " + history.launches.back().refusal;
  }
  if (stop == cause::kInterrupted) status.state = State::kStopped;
  if (stop == cause::kCancelled || status.in_slurm.name == "CANCELLED") status.state = State::kCancelled;
  if (const auto request = request_to(history, status)) {
    status.state = request->cancel ? State::kCancelled : State::kStopped;
    status.reason = request->cancel ? "it was cancelled on request" : "it was stopped on request";
  }
}

}  // namespace

std::optional<Status> recorded_end(const store::History& history) {
  const store::Attempt* attempt = history.current_attempt();
  const auto state = attempt != nullptr ? attempt->final_state() : std::nullopt;
  if (!state) return std::nullopt;
  Status status = whereabouts(history);
  status.state = *state;
  status.reason = attempt->verdict ? attempt->verdict->reason : attempt->detail;
  if (*state == State::kStopped && request_to(history, status).value_or(store::Request{}).cancel)
    status.state = State::kCancelled;
  return status;
}

Status status_of(const store::History& history, const Probes& probes) {
  if (auto ended = recorded_end(history)) return *ended;
  Status status = whereabouts(history);
  const store::Attempt* attempt = history.current_attempt();
  try {
    if (!check_alive(history, probes, status)) explain_absence(history, status);
  } catch (const Error& error) {
    status.check_error = error.what();
    if (attempt != nullptr) status.state = attempt->verdict ? attempt->verdict->state : State::kRunning;
  }
  if (status.state == State::kRunning && attempt != nullptr && attempt->is_stalled && attempt->stall &&
      !attempt->outcome)
    status.reason = attempt->stall->detail;
  return status;
}

Fault fault_of(const Status& vanished) {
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

}  // namespace run::runs
