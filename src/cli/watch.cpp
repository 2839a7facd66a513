#include <unistd.h>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "view/watch.hpp"

namespace run::cli {
namespace {

int watch_run(const std::string& name, const Env& env) {
  const store::Target target = store::find_target(name, env);
  if (isatty(STDOUT_FILENO) == 0 || lookup(env, "TERM") == "dumb")
    throw UsageError("watch needs a terminal", "use `run status` or `run logs -f`, or give ssh -t");
  return view::watch(target, env) ? 0 : kExitInterrupted;
}

}  // namespace

Subcommand add_watch(CLI::App& app) {
  const auto name = std::make_shared<std::string>("last");
  CLI::App* parser =
      app.add_subcommand("watch", "Keep a run's status and the end of its log on the screen; q quits");
  add_run(*parser, *name);
  add_examples(*parser, {"run watch gpt"});
  return {parser, [=](const Invocation& invocation) { return watch_run(*name, invocation.env); }};
}

}  // namespace run::cli
