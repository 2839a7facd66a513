#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "view/exporter.hpp"

namespace run::cli {
namespace {

constexpr Duration kExportInterval = std::chrono::seconds(30);

void check_export_options(const view::ExportOptions& options) {
  if (!options.to_tracker() && !has({"tensorboard", "csv"}, options.to))
    throw UsageError("run cannot export to '" + options.to + "'",
                     "give --to wandb, mlflow, tensorboard or csv");
  if (options.to_tracker() && !options.output.empty()) {
    throw UsageError("--output is only for tensorboard and csv",
                     options.to == "wandb" ? "W&B's own variables apply, such as WANDB_DIR and WANDB_MODE"
                                           : "set MLFLOW_TRACKING_URI to MLflow's server or folder");
  }
  if (!options.to_tracker() && !(options.project + options.python).empty())
    throw UsageError("--project and --python are only for wandb and mlflow", "leave them out");
  if (options.to != "csv") return;
  if (options.follow && options.output.empty())
    throw UsageError("a restart changes rows that stdout could not take back",
                     "add --output FILE to --follow");
  if (fs::exists(options.output) && !is_file(options.output))
    throw UsageError(options.output + " is not a plain file",
                     "name a file, or leave out --output for stdout");
}

int export_runs(const view::ExportOptions& options, const Env& env) {
  check_export_options(options);
  std::vector<store::Target> targets;
  Strings swept;
  for (const std::string& name : options.runs.empty() ? Strings{"last"} : options.runs) {
    const auto& sweep = targets.emplace_back(store::find_target(name, env)).sweep;
    if (sweep) swept.insert(swept.end(), sweep->keys.begin(), sweep->keys.end());
  }
  const std::vector<store::RunFolder> folders = store::runs_of(targets);
  const Signals signals = Signals::endings();
  view::Exporter exporter(options, env, signals, swept);
  exporter.send(runs::look_at(folders, env));
  if (!options.follow) return 0;

  auto due = Clock::now() + kExportInterval;
  const auto send_if_due = [&] {
    if (Clock::now() < due) return true;
    try {
      exporter.send(runs::query_status(folders, {env, signals.fd()}));
    } catch (const Error& error) {
      warn("{}; trying again in {}", error.what(), format_duration(kExportInterval));
    }
    due = Clock::now() + kExportInterval;
    return true;
  };
  if (!runs::await_end(folders, env, signals, {[](const runs::Runs& /*runs*/) {}, send_if_due}))
    return kExitInterrupted;
  exporter.send(runs::look_at(folders, env));
  return 0;
}

}  // namespace

Subcommand add_export(CLI::App& app) {
  const auto options = std::make_shared<view::ExportOptions>();
  CLI::App* parser = app.add_subcommand(
      "export", "Send metrics and config to W&B or MLflow, or write TensorBoard or CSV files");
  parser->add_option("runs", options->runs, kRunHelp + std::string(" (the default)"))->type_name("RUN");
  parser->add_option("--to", options->to, "wandb, mlflow, tensorboard or csv")
      ->type_name("FORMAT")
      ->required();
  parser->add_flag("--follow", options->follow, "Go on exporting until the runs have ended");
  parser
      ->add_option(
          "-o,--output", options->output,
          "The file for csv (default: stdout), or the folder for tensorboard (default: run-tensorboard)")
      ->type_name("FILE");
  parser
      ->add_option("--project", options->project,
                   "W&B's project or MLflow's experiment. Default: the tracker's variable, or else run.name")
      ->type_name("NAME");
  parser->add_option("--python", options->python, "The Python that has the tracker's SDK. Default: python3")
      ->type_name("FILE");
  add_examples(*parser, {"run export gpt/sweep_2 --to wandb --follow", "run export gpt --to csv >gpt.csv"});
  return {parser,
          [options](const submit::Invocation& invocation) { return export_runs(*options, invocation.env); }};
}

}  // namespace run::cli
