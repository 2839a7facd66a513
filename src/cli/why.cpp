#include "base/log.hpp"
#include "cli/commands.hpp"
#include "store/find.hpp"
#include "view/latest_fault.hpp"

namespace run::cli {
namespace {

int show_why(const ShowOptions& options, const Env& env) {
  const store::Target target = store::find_target(options.run, env);
  std::string text;
  for (const runs::Run& run : runs::current_status(target.runs, env)) {
    const auto finding = view::latest_problem(run);
    if (options.json) {
      text += to_line(view::fault_as_json(run, finding.value_or(view::LatestFault{}))) + "\n";
    } else if (finding || !target.sweep) {
      text += fmt::format("{} ({}): {}\n", run.folder.label(), name_of(run.status.state),
                          finding ? view::fault_as_text(run, *finding) : "nothing has gone wrong");
    }
  }
  if (text.empty()) text = target.label() + ": nothing has gone wrong\n";
  write_stdout(options.json ? text : printable(text));
  return 0;
}

}  // namespace

Subcommand add_why(CLI::App& app) {
  const auto options = std::make_shared<ShowOptions>();
  CLI::App* parser =
      app.add_subcommand("why", "Name the first cause of a run's latest fault, also one that it survived");
  add_run(*parser, options->run);
  parser->add_flag("--json", options->json, "Print a line of JSON for each run");
  add_examples(*parser, {"run why gpt/run_3"});
  return {parser, [=](const Invocation& invocation) { return show_why(*options, invocation.env); }};
}

}  // namespace run::cli
