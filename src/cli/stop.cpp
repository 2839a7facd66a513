// run stop and run cancel. Each leaves a request in the run folder, which outlasts any requeue, and then
// rouses whatever is running.

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/ending.hpp"
#include "cli/waiting.hpp"
#include "config/load.hpp"

#include "store/find.hpp"
#include "supervise/verdicts.hpp"

namespace run::cli {
namespace {

using supervise::Standing;

class Requester {
 public:
  Requester(store::RunFolder folder, bool cancel, const Env& env, int cancel_fd)
      : folder_(std::move(folder)), cancel_(cancel), controller_(env, cancel_fd) {}

  bool has_asked() const { return asked_.has_value(); }

  void press(const store::History& history, const Standing& standing) {
    const std::pair target(history.launch_number(),
                           standing.job ? std::optional(standing.job->id) : std::nullopt);
    if (!asked_ && !cancel_ && standing.state == store::State::kRunning)
      note("waiting for {} to stop; `run cancel` would end it at once", folder_.label());
    // A follow-up job needs one of its own.
    if (std::exchange(asked_, target) != target)
      store::record_request(folder_, {cancel_, target.first, target.second});
    try {
      rouse(history, standing);
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      if (!standing.doubt.empty() && !Signals::ending_is_pending() && !std::exchange(warned_, true))
        warn("{}; the run will find the request within a minute", error.what());
    }
  }

 private:
  void rouse(const store::History& history, const Standing& standing) const {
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
    const store::Process& process = attempt != nullptr ? attempt->process : history.current_launch()->process;
    const int signal = cancel_ && attempt != nullptr ? SIGQUIT : SIGTERM;
    if (process.runs_here()) {
      kill(process.pid, signal);
    } else if (attempt != nullptr && attempt->step && standing.job) {
      controller_.signal_steps(
          {fmt::format("{}.{}", standing.job->id, *attempt->step), standing.job->cluster}, signal);
    } else if (process.host != host_name()) {
      const std::string where =
          fmt::format("{} runs on {}, as process {}", folder_.label(), process.host, process.pid);
      if (attempt == nullptr || attempt->supervised) throw Error(where);
      throw UsageError(where, "give this command there");
    }
  }

  store::RunFolder folder_;
  bool cancel_;
  slurm::Controller controller_;
  std::optional<std::pair<int, std::optional<std::string>>> asked_;
  bool warned_ = false;
};

int end(const std::string& name, bool cancel, const Env& env) {
  const store::RunFolder folder = store::find_run(name, env);
  store::check_owned(folder);
  const Signals signals = Signals::endings();
  Requester requester(folder, cancel, env, signals.fd());
  const auto ended = await_end(
      folder, env, signals,
      [&](const store::History& history, const Standing& standing) { requester.press(history, standing); });
  if (!ended) {
    note("no longer waiting{}", requester.has_asked() ? "; the request stands" : "");
    return kExitInterrupted;
  }
  if (!requester.has_asked()) {
    note("{} has already ended: it is {}", folder.label(), name_of(ended->state));
    return 0;
  }
  // No supervisor has seen this end, as in the queue.
  if (ended->vanished)
    supervise::notify(folder, config::load_frozen(folder.config(), {}, env), ended->state, ended->reason,
                      env);
  note("{} is {}; {}", folder.label(), name_of(ended->state), describe_checkpoint(folder));
  return 0;
}

Subcommand add_ending(CLI::App& app, const std::string& command, const std::string& help, bool cancel) {
  const auto name = std::make_shared<std::string>();
  CLI::App* parser = app.add_subcommand(command, help);
  parser->add_option("RUN", *name, "A folder, name/run_3, a name, a job id, or last")
      ->type_name("RUN")
      ->required();
  parser->footer("Example: run " + command + " gpt/run_3");
  return {parser,
          [name, cancel](const Invocation& invocation) { return end(*name, cancel, invocation.env); }};
}

}  // namespace

Subcommand add_stop(CLI::App& app) {
  return add_ending(app, "stop", "Have a run checkpoint and end, and wait for that", /*cancel=*/false);
}

Subcommand add_cancel(CLI::App& app) {
  return add_ending(app, "cancel", "End a run at once", /*cancel=*/true);
}

}  // namespace run::cli
