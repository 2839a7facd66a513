#include "cli/commands.hpp"
#include "submit/run_as_worker.hpp"

namespace run::cli {

Subcommand add_worker(CLI::App& app) {
  const auto options = std::make_shared<submit::WorkOptions>();
  CLI::App* parser = app.add_subcommand("worker", "Start and watch the ranks of one task of srun");
  add_option(*parser, "target", "DIR|CONFIG", options->target, "A run folder, or a config file for a new run")
      ->required();
  add_overrides(*parser, options->overrides);
  parser->add_flag("--local", options->local, "Start one node's ranks, whatever launcher this shell is in");
  parser->add_option("--attempt", options->attempt, "The attempt's number, from the supervisor")
      ->check(CLI::NonNegativeNumber);
  parser->add_flag("--tidy", options->tidy,
                   "Only remove this node's local folder (the supervisor calls this)");
  add_examples(*parser, {"srun run worker gpt.toml    # in an sbatch script of your own"});
  return {parser, [=](const Invocation& invocation) { return submit::run_as_worker(*options, invocation); }};
}

}  // namespace run::cli
