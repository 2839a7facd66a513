#include "runs/stop_requester.hpp"

#include <algorithm>
#include "base/error.hpp"
#include "base/log.hpp"
#include "runs/job_identity.hpp"

namespace run::runs {

void StopRequester::ask(const Runs& runs) {
  const auto is_running = [](const Run& run) { return run.status.state == store::State::kRunning; };
  if (!has_asked() && !cancel_ && std::ranges::any_of(runs, is_running))
    note("waiting for {} to stop; `run cancel` would end it at once", label_);
  unreachable_ = false;
  std::map<std::string, Strings> tasks;  // of arrays, to cancel in one go; by cluster
  std::vector<const Run*> others;
  for (const Run& run : runs) {
    const auto& job = run.status.job;
    const Target target(run.history.launch_number(), job ? std::optional(job->id) : std::nullopt);
    // A follow-up job needs one of its own.
    if (!has_asked(run.folder) || asked_[run.folder.dir] != target)
      store::record_request(run.folder, {cancel_, target.first, target.second});
    asked_[run.folder.dir] = target;
    if (job && !run.status.check_error.empty() && !is_confirmed(run, *job)) continue;
    if (job && run.status.batch && contains(job->id, "_") && (cancel_ || !is_running(run))) {
      tasks[job->cluster].push_back(job->id);
    } else {
      others.push_back(&run);
    }
  }
  // Those first, or they would start in the place of the others.
  const bool is_unchecked = !check_errors_of(runs).empty();
  for (const auto& entry : tasks)
    try_slurm([&] { controller_.cancel(entry.second, entry.first); }, is_unchecked);
  for (const Run* run : others) try_slurm([&] { signal_run(*run); }, is_unchecked);
}

void StopRequester::try_slurm(const std::function<void()>& call, bool is_unchecked) {
  if (unreachable_) return;
  try {
    call();
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    unreachable_ = is_unchecked && !Signals::ending_is_pending();
    if (unreachable_ && !std::exchange(warned_, true))
      warn("{}; the run will find the request within a minute", error.what());
  }
}

// Slurm did not answer for this job, so its number may be another job's by now. A process on this machine
// is known without Slurm.
bool StopRequester::is_confirmed(const Run& run, const slurm::Job& job) {
  const store::Attempt* attempt = run.history.current_attempt();
  bool confirmed = !run.status.batch && attempt != nullptr && attempt->process.runs_here();
  if (!confirmed)
    try_slurm([&] { confirmed = is_job_of(controller_.state(job), run.folder, run.history); }, true);
  return confirmed;
}

void StopRequester::signal_run(const Run& run) const {
  const auto& [folder, history, status] = run;
  const store::Attempt* attempt = history.current_attempt();
  if (status.batch) {
    if (!status.job) return;
    if (cancel_) return controller_.cancel(*status.job);
    if (status.state == store::State::kPending) return controller_.cancel_if_pending(*status.job);
    // In setup.job there is nothing to save, and bash would sit the signal out.
    const bool setting_up =
        attempt == nullptr || (attempt->verdict && attempt->verdict->action == store::Action::kRequeue);
    return setting_up ? controller_.cancel(*status.job) : controller_.signal_script(*status.job, SIGTERM);
  }
  if (attempt == nullptr && history.current_launch()->in_line)
    return;  // it finds the request when its turn comes
  const store::Process& process = attempt != nullptr ? attempt->process : history.current_launch()->process;
  const int signal = cancel_ && attempt != nullptr ? SIGQUIT : SIGTERM;
  if (process.runs_here()) {
    kill(process.pid, signal);
  } else if (attempt != nullptr && attempt->step && status.job) {
    controller_.signal_steps({fmt::format("{}.{}", status.job->id, *attempt->step), status.job->cluster},
                             signal);
  } else if (process.host != host_name()) {
    const std::string where =
        fmt::format("{} runs on {}, as process {}", folder.label(), process.host, process.pid);
    if (attempt == nullptr || attempt->supervised) throw Error(where);
    throw UsageError(where, "give this command there");
  }
}

}  // namespace run::runs
