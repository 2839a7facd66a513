#include "view/diff.hpp"
#include "submit/earlier_run.hpp"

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
  const auto find = [&](const std::string& name) {
    return submit::run_or_best_point(store::find_target(name, env), env);
  };
  const store::RunFolder first = find(options.first);
  const Json comparison = view::compare_runs(first, find(options.second));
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
