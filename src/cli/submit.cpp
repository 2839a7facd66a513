#include "cli/commands.hpp"
#include "submit/submit_config.hpp"

namespace run::cli {

Subcommand add_submit(CLI::App& app) {
  const auto options = std::make_shared<submit::SubmitOptions>();
  CLI::App* parser = app.add_subcommand("submit", "Start a new run or sweep, and print each run's folder");
  add_option(*parser, "config", "FILE", options->file, "The run's TOML file")->required();
  add_overrides(*parser, options->overrides);
  parser->add_flag("--dry-run", options->dry_run,
                   "Print the sbatch script and a rank's command, with run_N for the folder; write nothing");
  add_option(*parser, "--from", "RUN", options->from,
             "Start from that run's newest checkpoint, or from another one with RUN:CHECKPOINT");
  add_option(*parser, "--extend", "RUN", options->extend, "Add the config's new points to that sweep");
  add_launch_flags(*parser, options->launch);
  add_examples(*parser, {"run submit gpt.toml resources.nodes=4 --follow",
                         "run submit gpt.toml 'sweep.optimizer.lr=[1e-3, 3e-4]'",
                         "run submit evaluate.toml --after gpt",
                         "run submit gpt.toml --from gpt/run_3:best optimizer.lr=1e-4",
                         "run submit job.toml -- --words --for=your-program"});
  return {parser, [=](const Invocation& invocation) { return submit::submit_config(*options, invocation); }};
}

}  // namespace run::cli
