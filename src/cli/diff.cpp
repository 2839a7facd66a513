#include "view/diff.hpp"

#include <unistd.h>

#include "base/log.hpp"
#include "cli/commands.hpp"

namespace run::cli {
namespace {

struct DiffOptions {
  std::string first;
  std::string second;
  bool brief = false;
  bool json = false;
};

int show_diff(const DiffOptions& options, const Env& env) {
  const store::RunFolder first = store::find_one_run(options.first, env);
  const Json comparison = view::compare_runs(first, store::find_one_run(options.second, env));
  const view::Style style = view::Style::of(STDOUT_FILENO, env);
  write_stdout((options.json ? to_line(comparison)
                             : join(view::render_comparison(comparison, !options.brief, style, env), "\n")) +
               "\n");
  return 0;
}

}  // namespace

Subcommand add_diff(CLI::App& app) {
  const auto options = std::make_shared<DiffOptions>();
  CLI::App* parser = app.add_subcommand("diff", "Show how two runs' settings and code differ");
  add_option(*parser, "first", "RUN", options->first, kRunHelp)->required();
  add_option(*parser, "second", "RUN", options->second, "The run to compare it with")->required();
  parser->add_flag("--brief", options->brief, "Name the files that differ, without their lines");
  parser->add_flag("--json", options->json, "Print one line of JSON");
  add_examples(*parser, {"run diff gpt/run_3 gpt/run_4"});
  return {parser, [=](const Invocation& invocation) { return show_diff(*options, invocation.env); }};
}

}  // namespace run::cli
