#include "base/error.hpp"
#include "cli/commands.hpp"
#include "submit/earlier_run.hpp"
#include "supervisor/dependencies.hpp"
#include "supervisor/driver.hpp"
#include "supervisor/failover.hpp"
#include "supervisor/shared_job_driver.hpp"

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
  std::vector<int64_t> points;
  size_t side_by_side = 1;
};

int run_supervisor(const SuperviseOptions& options, const Env& env) {
  if (!options.points.empty())
    return supervisor::run_shared_job(options.dir, options.points, options.side_by_side, env);
  const auto run = supervisor::read_context(options.dir, options.run_id, options.local, env);
  if (options.gate) {
    const int status = supervisor::check_dependencies(run);
    return status != 0 ? status : submit::resolve_after_at_start(run);
  }
  if (options.deputy) return supervisor::run_as_backup(run);
  if (options.failed_line)
    return supervisor::supervise(run, {}, supervisor::setup_fault(run, *options.failed_line));
  if (options.command.empty())
    throw UsageError("supervise needs a command, after --", "the job script shows how");
  return supervisor::supervise(run, options.command);
}

}  // namespace

Subcommand add_supervise(CLI::App& app) {
  const auto options = std::make_shared<SuperviseOptions>();
  CLI::App* parser = app.add_subcommand(
      "supervise", "Run attempts until the run ends or is requeued (the job script calls this)");
  add_option(*parser, "dir", "DIR", options->dir, "The run folder")->required();
  parser->add_option("command", options->command, "After --, the command that starts the workers");
  add_option(*parser, "--setup-failed", "LINE", options->failed_line,
             "Only record that this line of setup.job failed");
  add_option(*parser, "--run-id", "ID", options->run_id, "End at once unless the folder holds this run");
  parser->add_flag("--deputy", options->deputy,
                   "Run as a backup on another node, and requeue the job if the supervisor is lost");
  parser->add_flag("--gate", options->gate,
                   "Only check that the runs which this one comes after have completed");
  add_option(*parser, "--points", "N,...", options->points,
             "Run these points of a sweep, which share this job; DIR is the folder of its array")
      ->delimiter(',');
  add_option(*parser, "--side-by-side", "N", options->side_by_side, "How many of those run at once")
      ->check(at_least(1));
  parser->add_flag("--local", options->local, "Ignore the Slurm job that this shell is in");
  return {parser, [=](const Invocation& invocation) { return run_supervisor(*options, invocation.env); }};
}

}  // namespace run::cli
