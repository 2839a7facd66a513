#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/code.hpp"
#include "cli/commands.hpp"
#include "cli/dry_run.hpp"
#include "cli/new_run.hpp"
#include "cli/program_arguments.hpp"
#include "cli/program_checks.hpp"
#include "cli/work.hpp"
#include "config/load.hpp"

namespace run::cli {
namespace {

struct SubmitOptions {
  std::string file;
  Strings overrides;
  bool dry_run = false;
  LaunchOptions launch;
};

int submit(const SubmitOptions& options, const Invocation& invocation) {
  const Env& env = invocation.env;
  config::Sweep sweep = load_with_arguments(options.file, options.overrides, invocation);
  const bool is_sweep = !sweep.keys.empty();
  if (options.launch.local && !is_sweep && sweep.points.front().has("launch.node_rank") && !options.dry_run)
    return work(sweep.points.front(), {}, invocation);
  check_configs(sweep.points, options.launch);
  for (const std::string& warning : check_program(sweep, env)) warn("{}", warning);
  if (options.dry_run) return dry_run(sweep, !options.launch.after.empty(), env);
  for (config::Config& config : sweep.points) {
    check_can_launch(config, options.launch, env);
    config = config::with_seed(config);
  }
  const auto earlier = find_earlier(options.launch, env);
  if (!earlier) return kExitInterrupted;

  const Signals signals = Signals::endings();
  const Making making{.job = !options.launch.local, .gated = !earlier->dirs.empty()};
  const auto made = is_sweep ? create_sweep(sweep, making, invocation)
                             : create_run(sweep.points.front(), making, invocation);
  Launching launching{.options = options.launch, .earlier = *earlier};
  if (is_sweep) launching.sweep = store::read_sweep(made->folder().dir);
  made->keep();  // in case someone has resumed it already
  for (const config::Config& config : sweep.points) {
    const store::RunFolder folder =
        launching.sweep ? launching.sweep->point(std::ssize(launching.runs)) : made->folder();
    launching.runs.push_back(claim_first_launch(folder, config, options.launch, invocation));
  }
  made->keep(false);
  if (signals.next()) return kExitInterrupted;
  launching.committed = [&](const auto& /*refused*/) {
    made->keep();
    const Ready& first = launching.runs.front();
    explain_snapshot(first.folder, first.config, store::read_info(first.folder));
    if (making.job) warn_of_unfrozen_code(first.folder, first.config, store::read_info(first.folder));
  };
  return launch(launching, env, signals);
}

}  // namespace

Subcommand add_submit(CLI::App& app) {
  const auto options = std::make_shared<SubmitOptions>();
  CLI::App* parser = app.add_subcommand("submit", "Start a new run or sweep, and print each run's folder");
  parser->add_option("config", options->file, "The run's TOML file")->type_name("FILE")->required();
  add_overrides(*parser, options->overrides);
  parser->add_flag("--dry-run", options->dry_run,
                   "Print the sbatch script and a rank's command, with run_N for the folder; write nothing");
  add_launch_flags(*parser, options->launch);
  add_examples(*parser,
               {"run submit gpt.toml resources.nodes=4 --follow",
                "run submit gpt.toml 'sweep.optimizer.lr=[1e-3, 3e-4]'",
                "run submit evaluate.toml --after gpt", "run submit job.toml -- --words --for=your-program"});
  return {parser, [options](const Invocation& invocation) { return submit(*options, invocation); }};
}

}  // namespace run::cli
