#include "base/error.hpp"
#include "cli/commands.hpp"
#include "view/exporter.hpp"

namespace run::cli {
namespace {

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
    throw UsageError("a restart can change rows that were already printed", "add --output FILE to --follow");
  if (fs::exists(options.output) && !is_file(options.output))
    throw UsageError(options.output + " is not a plain file",
                     "name a file, or leave out --output for stdout");
}

}  // namespace

Subcommand add_export(CLI::App& app) {
  const auto options = std::make_shared<view::ExportOptions>();
  CLI::App* parser = app.add_subcommand(
      "export", "Send metrics and config to W&B or MLflow, or write TensorBoard or CSV files");
  add_option(*parser, "runs", "RUN", options->runs, kRunHelp + std::string(" (the default)"));
  add_option(*parser, "--to", "FORMAT", options->to, "wandb, mlflow, tensorboard or csv")->required();
  parser->add_flag("--follow", options->follow, "Go on exporting until the runs have ended");
  add_option(*parser, "-o,--output", "FILE", options->output,
             "The file for csv (default: stdout), or the folder for tensorboard (default: run-tensorboard)");
  add_option(*parser, "--project", "NAME", options->project,
             "W&B's project or MLflow's experiment. Default: the tracker's variable, or else run.name");
  add_option(*parser, "--python", "FILE", options->python,
             "The Python that has the tracker's SDK. Default: python3");
  add_examples(*parser, {"run export gpt/sweep_2 --to wandb --follow", "run export gpt --to csv >gpt.csv"});
  return {parser, [=](const Invocation& invocation) {
            check_export_options(*options);
            return view::export_runs(*options, invocation.env) ? 0 : kExitInterrupted;
          }};
}

}  // namespace run::cli
