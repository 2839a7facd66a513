#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/code.hpp"
#include "cli/commands.hpp"
#include "cli/new_run.hpp"
#include "cli/work.hpp"
#include "config/load.hpp"
#include "plan/doubts.hpp"

namespace run::cli {
namespace {

struct SubmitOptions {
  std::string file;
  Strings overrides;
  bool dry_run = false;
  LaunchOptions launch;
};

// The script may be meant for another machine, so what this one lacks is only worth a warning here.
int dry_run(const config::Config& config, const Env& env) {
  try {
    check_surroundings(config, env);
  } catch (const UsageError& error) {
    warn("{}", error.what());
  }
  write_stdout(future_script(config));
  return 0;
}

int submit(const SubmitOptions& options, const Invocation& invocation) {
  config::Config config = config::load(options.file, options.overrides, invocation.env);
  if (options.launch.local && config.has("launch.node_rank") && !options.dry_run)
    return work(config, {}, invocation);
  check_config(config, world_size(config, options.launch));
  for (const std::string& doubt : plan::doubts(config)) warn("{}", doubt);
  if (options.dry_run) return dry_run(config, invocation.env);
  check_can_launch(config, options.launch, invocation.env);
  config = config::with_seed(config);

  const Signals signals = Signals::endings();
  const auto run = create_run(config, !options.launch.local, invocation);
  auto log = store::LaunchLog::claim(run->folder(), 0, options.launch.in_foreground(), invocation.argv);
  if (!log) {
    run->keep();
    throw Error(run->folder().label() + " was resumed while it was being made");
  }
  if (signals.next()) return kExitInterrupted;
  return launch(run->folder(), config, *log, options.launch, invocation.env, signals, [&] {
    run->keep();
    explain_snapshot(run->folder(), config, store::read_info(run->folder()));
  });
}

}  // namespace

Subcommand add_submit(CLI::App& app) {
  const auto options = std::make_shared<SubmitOptions>();
  CLI::App* parser = app.add_subcommand("submit", "Start a new run, and print its folder");
  parser->add_option("config", options->file, "The run's TOML file")->type_name("FILE")->required();
  add_overrides(*parser, options->overrides);
  parser->add_flag("--dry-run", options->dry_run,
                   "Print the sbatch script, with run_N for the folder; write nothing");
  add_launch_flags(*parser, options->launch);
  parser->footer("Example: run submit gpt.toml resources.nodes=4 --wait");
  return {parser, [options](const Invocation& invocation) { return submit(*options, invocation); }};
}

}  // namespace run::cli
