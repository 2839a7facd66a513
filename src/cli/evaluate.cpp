#include "submit/evaluate.hpp"
#include "cli/commands.hpp"

namespace run::cli {
namespace {

struct EvaluateOptions {
  std::string run = "last";
  bool newest = false;
  submit::LaunchOptions launch;
};

}  // namespace

Subcommand add_evaluate(CLI::App& app) {
  const auto options = std::make_shared<EvaluateOptions>();
  CLI::App* parser = app.add_subcommand(
      "evaluate", "Submit a run's evaluations that are still due, and print their folders");
  add_run(*parser, options->run);
  parser->add_flag("--newest", options->newest, "Also evaluate its newest checkpoint");
  parser->add_flag("--local", options->launch.local, "Run them on this machine, in the foreground");
  add_examples(*parser, {"run evaluate gpt/run_3 --newest"});
  return {parser, [=](const Invocation& invocation) {
            return submit::evaluate_run(store::find_one_run(options->run, invocation.env), options->newest,
                                        options->launch, invocation);
          }};
}

}  // namespace run::cli
