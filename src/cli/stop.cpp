#include "runs/stop.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "view/ending.hpp"
#include "view/listing.hpp"

namespace run::cli {
namespace {

int end(const std::string& name, bool cancel, const Env& env) {
  const store::Target target = store::find_target(name, env);
  const auto ended = runs::stop_runs(target, cancel, env);
  if (!ended) return kExitInterrupted;
  if (target.sweep) {
    note("{} has {}ended: {}", target.label(), ended->was_active ? "" : "already ",
         view::states_of(ended->runs));
  } else if (const std::string state = name_of(ended->runs.front().status.state); ended->was_active) {
    note("{} is {}; {}", target.label(), state, view::describe_checkpoint(target.runs.front()));
  } else {
    note("{} has already ended: it is {}", target.label(), state);
  }
  return 0;
}

Subcommand add_ending(CLI::App& app, const std::string& command, const std::string& help, bool cancel) {
  const auto name = std::make_shared<std::string>();
  CLI::App* parser = app.add_subcommand(command, help);
  add_option(*parser, "RUN", "RUN", *name, kRunHelp)->required();
  add_examples(*parser, {"run " + command + " gpt/run_3"});
  return {parser, [=](const Invocation& invocation) { return end(*name, cancel, invocation.env); }};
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
