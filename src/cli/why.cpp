#include "base/log.hpp"
#include "cli/commands.hpp"
#include "view/latest_fault.hpp"
#include "view/waiting.hpp"

namespace run::cli {
namespace {

int show_why(const std::string& name, bool json, const Env& env) {
  const store::Target target = store::find_target(name, env);
  std::string text;
  for (const auto& [folder, history, status] : runs::current_status(target.runs, env)) {
    const auto finding = view::latest_problem(history, status);
    if (json) {
      text +=
          to_line(view::fault_as_json(folder, finding.value_or(view::LatestFault{}), history, status)) + "\n";
    } else if (finding || !target.sweep) {
      text +=
          fmt::format("{} ({}): {}\n", folder.label(), name_of(status.state),
                      finding ? view::fault_as_text(folder, *finding, history) : "nothing has gone wrong");
    }
  }
  if (text.empty()) text = target.label() + ": nothing has gone wrong\n";
  write_stdout(json ? text : printable(text));
  return 0;
}

}  // namespace

Subcommand add_why(CLI::App& app) {
  const auto options = std::make_shared<std::pair<std::string, bool>>("last", false);
  CLI::App* parser =
      app.add_subcommand("why", "Name the first cause of a run's latest fault, also one that it survived");
  add_run(*parser, options->first);
  parser->add_flag("--json", options->second, "Print a line of JSON for each run");
  add_examples(*parser, {"run why gpt/run_3"});
  return {parser, [options](const submit::Invocation& invocation) {
            return show_why(options->first, options->second, invocation.env);
          }};
}

}  // namespace run::cli
