#include "cli/commands.hpp"
#include "store/find.hpp"
#include "view/waiting.hpp"

namespace run::cli {

Subcommand add_wait(CLI::App& app) {
  const auto name = std::make_shared<std::string>("last");
  CLI::App* parser =
      app.add_subcommand("wait", "Wait for a run or sweep to end; exit 0 if it completes, and 1 if not");
  add_run(*parser, *name);
  add_examples(*parser, {"run wait gpt && python evaluate.py"});
  return {parser, [=](const Invocation& invocation) {
            return view::wait_for_target(store::find_target(*name, invocation.env), invocation.env,
                                         Signals::endings());
          }};
}

}  // namespace run::cli
