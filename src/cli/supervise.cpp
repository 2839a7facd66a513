#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "cli/commands.hpp"
#include "config/load.hpp"
#include "diagnose/log_patterns.hpp"
#include "layout/layout.hpp"
#include "plan/setup.hpp"
#include "store/run_info.hpp"
#include "supervisor/dependencies.hpp"
#include "supervisor/driver.hpp"
#include "supervisor/failover.hpp"
#include "supervisor/real_job_access.hpp"

namespace run::cli {
namespace {

struct SuperviseOptions {
  std::string dir;
  Strings command;
  std::optional<std::string> failed_line;
  std::optional<std::string> run_id;
  bool local = false;
  bool deputy = false;
  bool gate = false;
};

Fault setup_fault(const supervisor::Context& run, const std::string& line) {
  const std::string detail =
      plan::describe_failure(run.config, plan::kJobSetup, static_cast<size_t>(parse_count(line).value_or(0)));
  Fault fault = diagnose::explain(
      {.cause = cause::kSetup, .host = host_name(), .detail = detail, .log = run.folder.job_log().filename()},
      tail_of(run.folder.job_log()));
  note("{}", detail);
  return fault;
}

int run_supervisor(const SuperviseOptions& options, const Env& env) {
  const store::RunFolder folder{fs::weakly_canonical(options.dir)};
  const std::string run_id = store::read_info(folder).run_id;
  if (options.run_id) store::check_holds_run(folder, *options.run_id);
  const auto job_id = options.local ? std::nullopt : layout::job_id(env);
  const store::History history = store::read_history(folder);
  const store::Launch* launch = history.current_launch();
  const bool here = launch != nullptr && launch->local && launch->job_id == job_id;
  supervisor::Context run{folder, config::load_frozen(folder.config(), {}, env),
                          supervisor::allocation_of(job_id, !here, env), env, run_id};
  const int64_t nodes =
      run.config.integer("resources.nodes") + (here ? 0 : run.config.integer("resources.spare_nodes"));
  run.allocation.gpus = (job_id ? nodes : 1) * run.config.integer("resources.gpus_per_node");
  run.allocation.since = own_start_time();
  if (options.gate) return supervisor::check_dependencies(run);
  if (options.deputy) return supervisor::run_as_backup(run);
  if (options.failed_line) return supervisor::supervise(run, {}, setup_fault(run, *options.failed_line));
  if (options.command.empty())
    throw UsageError("supervise needs a command, after --", "the job script shows how");
  return supervisor::supervise(run, options.command);
}

}  // namespace

Subcommand add_supervise(CLI::App& app) {
  const auto options = std::make_shared<SuperviseOptions>();
  CLI::App* parser = app.add_subcommand(
      "supervise", "Run attempts until the run ends or is requeued (the job script calls this)");
  parser->add_option("dir", options->dir, "The run folder")->type_name("DIR")->required();
  parser->add_option("command", options->command, "After --, the command that starts the workers");
  parser->add_option("--setup-failed", options->failed_line, "Only record that this line of setup.job failed")
      ->type_name("LINE");
  parser->add_option("--run-id", options->run_id, "End at once unless the folder holds this run")
      ->type_name("ID");
  parser->add_flag("--deputy", options->deputy,
                   "Only keep watch from another node, and requeue if the supervisor is lost");
  parser->add_flag("--gate", options->gate,
                   "Only check that the runs which this one comes after have completed");
  parser->add_flag("--local", options->local, "Ignore the Slurm job that this shell is in");
  return {parser, [options](const submit::Invocation& invocation) {
            return run_supervisor(*options, invocation.env);
          }};
}

}  // namespace run::cli
