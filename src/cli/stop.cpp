#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "config/load.hpp"
#include "runs/notify.hpp"
#include "runs/stop_requester.hpp"
#include "view/ending.hpp"
#include "view/waiting.hpp"

namespace run::cli {
namespace {

int end(const std::string& name, bool cancel, const Env& env) {
  const store::Target target = store::find_target(name, env);
  for (const store::RunFolder& folder : target.runs) store::check_owned(folder);
  const Signals signals = Signals::endings();
  runs::StopRequester requester(target.label(), cancel, env, signals.fd());
  const auto ended =
      runs::await_end(target.runs, env, signals, {[&](const runs::Runs& runs) { requester.ask(runs); }});
  if (!ended) {
    note("no longer waiting{}", requester.has_asked() ? "; the request stands" : "");
    return kExitInterrupted;
  }
  for (const auto& [folder, history, status] : *ended) {
    // No supervisor has seen this end, as in the queue.
    if (status.vanished && requester.has_asked(folder))
      runs::notify(folder, config::load_frozen(folder.config(), {}, env), status.state, status.reason, env);
  }
  if (target.sweep) {
    note("{} has {}ended: {}", target.label(), requester.has_asked() ? "" : "already ",
         view::states_of(*ended));
  } else if (const std::string state = name_of(ended->front().status.state); requester.has_asked()) {
    note("{} is {}; {}", target.label(), state, view::describe_checkpoint(target.runs.front()));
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
  return {parser, [name, cancel](const submit::Invocation& invocation) {
            return end(*name, cancel, invocation.env);
          }};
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
