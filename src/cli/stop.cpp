// run stop and run cancel. Each leaves a request in the run folder, which outlasts any requeue, and then
// rouses whatever is running.

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/ending.hpp"
#include "cli/waiting.hpp"
#include "config/load.hpp"
#include "supervise/job_identity.hpp"
#include "supervise/verdicts.hpp"
#include "view/summary.hpp"

namespace run::cli {
namespace {

class Requester {
 public:
  Requester(std::string label, bool cancel, const Env& env, int cancel_fd)
      : label_(std::move(label)), cancel_(cancel), controller_(env, cancel_fd) {}

  bool has_asked() const { return !asked_.empty(); }
  bool has_asked(const store::RunFolder& folder) const { return asked_.contains(folder.dir); }

  void press(const Sightings& runs) {
    const auto is_running = [](const supervise::Sighting& run) {
      return run.standing.state == store::State::kRunning;
    };
    if (!has_asked() && !cancel_ && std::ranges::any_of(runs, is_running))
      note("waiting for {} to stop; `run cancel` would end it at once", label_);
    unreachable_ = false;
    std::map<std::string, Strings> tasks;  // of arrays, to cancel in one go; by cluster
    std::vector<const supervise::Sighting*> others;
    for (const supervise::Sighting& run : runs) {
      const auto& job = run.standing.job;
      const Aim aim(run.history.launch_number(), job ? std::optional(job->id) : std::nullopt);
      // A follow-up job needs one of its own.
      if (!has_asked(run.folder) || asked_[run.folder.dir] != aim)
        store::record_request(run.folder, {cancel_, aim.first, aim.second});
      asked_[run.folder.dir] = aim;
      if (job && !run.standing.doubt.empty() && !is_confirmed(run, *job)) continue;
      if (job && run.standing.batch && contains(job->id, "_") && (cancel_ || !is_running(run))) {
        tasks[job->cluster].push_back(job->id);
      } else {
        others.push_back(&run);
      }
    }
    // Those first, or they would start in the place of the others.
    const bool in_doubt = !view::doubts_of(runs).empty();
    for (const auto& entry : tasks)
      attempt_to([&] { controller_.cancel(entry.second, entry.first); }, in_doubt);
    for (const supervise::Sighting* run : others) attempt_to([&] { rouse(*run); }, in_doubt);
  }

 private:
  using Aim = std::pair<int, std::optional<std::string>>;  // a launch and its job

  void attempt_to(const std::function<void()>& act, bool in_doubt) {
    if (unreachable_) return;
    try {
      act();
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      unreachable_ = in_doubt && !Signals::ending_is_pending();
      if (unreachable_ && !std::exchange(warned_, true))
        warn("{}; the run will find the request within a minute", error.what());
    }
  }

  // Slurm did not answer for this job, so its number may be another job's by now. A process on this machine
  // is known without Slurm.
  bool is_confirmed(const supervise::Sighting& run, const slurm::Job& job) {
    const store::Attempt* attempt = run.history.current_attempt();
    bool confirmed = !run.standing.batch && attempt != nullptr && attempt->process.runs_here();
    if (!confirmed)
      attempt_to([&] { confirmed = supervise::is_job_of(controller_.state(job), run.folder, run.history); },
                 true);
    return confirmed;
  }

  void rouse(const supervise::Sighting& run) const {
    const auto& [folder, history, standing] = run;
    const store::Attempt* attempt = history.current_attempt();
    if (standing.batch) {
      if (!standing.job) return;
      if (cancel_) return controller_.cancel(*standing.job);
      if (standing.state == store::State::kPending) return controller_.cancel_if_pending(*standing.job);
      // In setup.job there is nothing to save, and bash would sit the signal out.
      const bool setting_up =
          attempt == nullptr || (attempt->verdict && attempt->verdict->action == store::Action::kRequeue);
      return setting_up ? controller_.cancel(*standing.job)
                        : controller_.signal_script(*standing.job, SIGTERM);
    }
    if (attempt == nullptr && history.current_launch()->in_line)
      return;  // it finds the request when its turn comes
    const store::Process& process = attempt != nullptr ? attempt->process : history.current_launch()->process;
    const int signal = cancel_ && attempt != nullptr ? SIGQUIT : SIGTERM;
    if (process.runs_here()) {
      kill(process.pid, signal);
    } else if (attempt != nullptr && attempt->step && standing.job) {
      controller_.signal_steps(
          {fmt::format("{}.{}", standing.job->id, *attempt->step), standing.job->cluster}, signal);
    } else if (process.host != host_name()) {
      const std::string where =
          fmt::format("{} runs on {}, as process {}", folder.label(), process.host, process.pid);
      if (attempt == nullptr || attempt->supervised) throw Error(where);
      throw UsageError(where, "give this command there");
    }
  }

  std::string label_;
  bool cancel_;
  slurm::Controller controller_;
  std::map<fs::path, Aim> asked_;
  bool unreachable_ = false;  // in this round
  bool warned_ = false;
};

int end(const std::string& name, bool cancel, const Env& env) {
  const store::Target target = store::find_target(name, env);
  for (const store::RunFolder& folder : target.runs) store::check_owned(folder);
  const Signals signals = Signals::endings();
  Requester requester(target.label(), cancel, env, signals.fd());
  const auto ended =
      await_end(target.runs, env, signals, {[&](const Sightings& runs) { requester.press(runs); }});
  if (!ended) {
    note("no longer waiting{}", requester.has_asked() ? "; the request stands" : "");
    return kExitInterrupted;
  }
  for (const auto& [folder, history, standing] : *ended) {
    // No supervisor has seen this end, as in the queue.
    if (standing.vanished && requester.has_asked(folder))
      supervise::notify(folder, config::load_frozen(folder.config(), {}, env), standing.state,
                        standing.reason, env);
  }
  if (target.sweep) {
    note("{} has {}ended: {}", target.label(), requester.has_asked() ? "" : "already ", states_of(*ended));
  } else if (const std::string state = name_of(ended->front().standing.state); requester.has_asked()) {
    note("{} is {}; {}", target.label(), state, describe_checkpoint(target.runs.front()));
  } else {
    note("{} has already ended: it is {}", target.label(), state);
  }
  return 0;
}

Subcommand add_ending(CLI::App& app, const std::string& command, const std::string& help, bool cancel) {
  const auto name = std::make_shared<std::string>();
  CLI::App* parser = app.add_subcommand(command, help);
  parser->add_option("RUN", *name, kRunHelp)->type_name("RUN")->required();
  add_examples(*parser, {"run " + command + " gpt/run_3"});
  return {parser,
          [name, cancel](const Invocation& invocation) { return end(*name, cancel, invocation.env); }};
}

}  // namespace

Subcommand add_stop(CLI::App& app) {
  return add_ending(app, "stop", "Have a run or sweep checkpoint and end, and wait for that",
                    /*cancel=*/false);
}

Subcommand add_cancel(CLI::App& app) {
  return add_ending(app, "cancel", "End a run or sweep at once", /*cancel=*/true);
}

}  // namespace run::cli
