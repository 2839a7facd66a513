#include "runs/stop.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "config/load.hpp"
#include "runs/job_identity.hpp"
#include "runs/notify.hpp"
#include "runs/wait_for_end.hpp"

namespace run::runs {
namespace {

// Asks runs to stop or to be cancelled. It leaves a request in each run's folder, which outlasts any requeue,
// and then signals whatever is running.
class StopRequester {
 public:
  StopRequester(const store::Target& target, bool cancel, const Env& env, int cancel_fd)
      : label_(target.label()),
        has_whole_jobs_(target.sweep.has_value()),
        cancel_(cancel),
        controller_(env, cancel_fd) {}

  bool has_asked() const { return !asked_.empty(); }
  bool has_asked(const store::RunFolder& folder) const { return asked_.contains(folder.dir); }

  // Call this again with the runs that have not ended, since a run may have moved to another job.
  void ask(const Runs& runs);

 private:
  using Target = std::pair<int, std::optional<std::string>>;  // a launch and its job

  void try_slurm(const std::function<void()>& call, bool is_unchecked);
  bool is_confirmed(const Run& run, const slurm::Job& job);
  void signal_run(const Run& run) const;

  std::string label_;
  bool has_whole_jobs_;  // no point that shares a job with these is to go on
  bool cancel_;
  slurm::Controller controller_;
  std::map<fs::path, Target> asked_;
  bool unreachable_ = false;  // Slurm has failed to answer during this call of ask
  bool warned_ = false;
};

void StopRequester::ask(const Runs& runs) {
  const auto is_running = [](const Run& run) { return run.status.state == store::State::kRunning; };
  if (!has_asked() && !cancel_ && std::ranges::any_of(runs, is_running))
    note("waiting for {} to stop; `run cancel` would end it at once", label_);
  unreachable_ = false;
  std::map<std::string, Strings> tasks;  // array tasks by cluster, to cancel in one call
  std::map<std::string, slurm::Job> shared_jobs;
  std::vector<const Run*> others;
  for (const Run& run : runs) {
    const auto& job = run.status.job;
    const Target target(run.history.launch_number(), job ? std::optional(job->id) : std::nullopt);
    // A follow-up job needs a request of its own.
    if (!has_asked(run.folder) || asked_[run.folder.dir] != target)
      store::record_request(run.folder, {cancel_, target.first, target.second});
    asked_[run.folder.dir] = target;
    if (job && !run.status.check_error.empty() && !is_confirmed(run, *job)) continue;
    if (job && run.status.batch && run.history.shares_job()) {
      if (run.status.in_slurm.is_running()) {
        shared_jobs.emplace(job->id, *job);
      } else if (has_whole_jobs_ && !has(tasks[job->cluster], job->id)) {
        tasks[job->cluster].push_back(job->id);
      }
    } else if (job && run.status.batch && contains(job->id, "_") && (cancel_ || !is_running(run))) {
      tasks[job->cluster].push_back(job->id);
    } else {
      others.push_back(&run);
    }
  }
  // Queued array tasks are cancelled first, or they would start as soon as the running ones end.
  const bool is_unchecked = !check_errors_of(runs).empty();
  for (const auto& entry : tasks)
    try_slurm([&] { controller_.cancel(entry.second, entry.first); }, is_unchecked);
  for (const auto& entry : shared_jobs)
    try_slurm([&] { controller_.signal_script(entry.second, kLookForRequests); }, is_unchecked);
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

// If Slurm did not answer for this job, its number may belong to another job by now. A process on this
// machine can be checked without Slurm.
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
    // In setup.job there is nothing to save, and bash would not act on the signal until its command ends.
    const bool setting_up =
        attempt == nullptr || (attempt->verdict && attempt->verdict->action == store::Action::kRequeue);
    return setting_up ? controller_.cancel(*status.job) : controller_.signal_script(*status.job, SIGTERM);
  }
  if (attempt == nullptr && history.current_launch()->in_line)
    return;  // the job finds the request when it starts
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

}  // namespace

std::optional<Stopped> stop_runs(const store::Target& target, bool cancel, const Env& env) {
  for (const store::RunFolder& folder : target.runs) store::check_owned(folder);
  const Signals signals = Signals::endings();
  StopRequester requester(target, cancel, env, signals.fd());
  const auto ended = await_end(target.runs, env, signals, {[&](const Runs& runs) { requester.ask(runs); }});
  if (!ended) {
    note("no longer waiting{}", requester.has_asked() ? "; the request stands" : "");
    return std::nullopt;
  }
  for (const auto& [folder, history, status] : *ended) {
    // A run that ended in the queue has no supervisor to send its notification.
    if (status.vanished && requester.has_asked(folder))
      notify(folder, config::load_frozen(folder.config(), {}, env), status.state, status.reason, env);
  }
  return Stopped{*ended, requester.has_asked()};
}

}  // namespace run::runs
