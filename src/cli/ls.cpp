#include <unistd.h>

#include "base/log.hpp"
#include "cli/commands.hpp"
#include "view/run_list.hpp"

namespace run::cli {

Subcommand add_ls(CLI::App& app) {
  const auto options = std::make_shared<view::ListOptions>();
  CLI::App* parser = app.add_subcommand("ls", "List runs, newest first, or rank them by a metric");
  add_option(*parser, "names", "RUN", options->names,
             "Only these: a name, a pattern like 'gpt*', a sweep, a run, or a run root");
  add_option(*parser, "--state", "STATE", options->states, "Only those in this state; several with commas")
      ->allow_extra_args(false);
  add_option(*parser, "--tag", "TAG", options->tags, "Only those with this tag; with several, all of them")
      ->allow_extra_args(false);
  add_option(*parser, "--since", "DURATION", options->since,
             "Only those started within this time, such as 2d");
  add_option(*parser, "--by", "METRIC", options->metric, "Rank by the latest value of this metric");
  auto* highest = parser->add_flag("--max", options->highest,
                                   "The highest is best, as it is anyway for a name with acc in it");
  parser->add_flag("--min", options->lowest, "The lowest is best")->excludes(highest);
  parser->add_flag("--best", options->best, "Rank by each run's best value, and not by its latest");
  parser->add_flag("--size", options->size, "Add a column for the disk space that each takes");
  add_option(*parser, "--show", "KEY", options->keys, "Add a column for this config key")
      ->allow_extra_args(false);
  add_option(*parser, "-n,--limit", "N", options->limit, "Only the first so many")->check(at_least(1));
  parser->add_flag("--json", options->json, "Print a line of JSON for each run");
  add_examples(*parser, {"run ls --state running,pending", "run ls gpt/sweep_2",
                         "run ls gpt --by val_loss --show optimizer.lr -n 5"});
  return {parser, [=](const Invocation& invocation) {
            const view::Style style = view::Style::of(STDOUT_FILENO, invocation.env);
            const Strings lines = view::list_runs(*options, style, invocation.env);
            if (!lines.empty()) write_stdout(join(lines, "\n") + "\n");
            return 0;
          }};
}

}  // namespace run::cli
