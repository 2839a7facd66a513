#include "cli/commands.hpp"
#include "submit/resume_runs.hpp"

namespace run::cli {

Subcommand add_resume(CLI::App& app) {
  const auto options = std::make_shared<submit::ResumeOptions>();
  CLI::App* parser =
      app.add_subcommand("resume", "Continue a run or sweep in its folder, from its newest valid checkpoint");
  add_run(*parser, options->run);
  add_overrides(*parser, options->overrides);
  add_launch_flags(*parser, options->launch);
  add_option(*parser, "--from", "CHECKPOINT", options->from,
             "Go back to this checkpoint: a step, best, or a folder. None is deleted");
  parser->add_flag("--failed", options->failed, "Of a sweep, only the points that have failed");
  parser->add_flag("--refresh-code", options->refresh_code,
                   "Take a new snapshot of the code, and keep the old one");
  parser->add_flag("--force", options->force,
                   "Resume even if Slurm cannot confirm that the run has ended, and ignore --after");
  add_examples(*parser, {"run resume gpt/run_3 train.steps=5000", "run resume gpt/sweep_2 --failed"});
  return {parser, [=](const Invocation& invocation) { return submit::resume_runs(*options, invocation); }};
}

}  // namespace run::cli
