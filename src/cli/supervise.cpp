#include "cli/commands.hpp"
#include "layout/layout.hpp"
#include "supervise/supervisor.hpp"

namespace run::cli {
namespace {

struct Options {
  std::string dir;
  Strings command;
  bool local = false;
};

int run_supervisor(const Options& options, const Env& env) {
  const store::RunFolder folder{fs::weakly_canonical(options.dir)};
  store::read_info(folder);
  return supervise::supervise(folder, options.command, options.local ? std::nullopt : layout::job_id(env),
                              env);
}

}  // namespace

Subcommand add_supervise(CLI::App& app) {
  const auto options = std::make_shared<Options>();
  CLI::App* parser =
      app.add_subcommand("supervise", "Run an attempt and record how it ends (the job script calls this)");
  parser->add_option("dir", options->dir, "The run folder")->type_name("DIR")->required();
  parser->add_option("command", options->command, "After --, the command that starts the workers")
      ->required();
  parser->add_flag("--local", options->local, "Ignore the Slurm job that this shell is in");
  return {parser,
          [options](const Invocation& invocation) { return run_supervisor(*options, invocation.env); }};
}

}  // namespace run::cli
