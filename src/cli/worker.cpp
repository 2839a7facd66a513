#include "worker/worker.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/ending.hpp"
#include "cli/new_run.hpp"
#include "config/load.hpp"
#include "config/rules.hpp"
#include "plan/rank.hpp"
#include "store/find.hpp"
#include "supervise/supervisor.hpp"

namespace run::cli {
namespace {

struct Options {
  std::string target;
  Strings overrides;
  std::optional<int> attempt;
  bool local = false;
};

void check_step(const worker::Assignment& job, bool local) {
  const int64_t nodes = job.config.integer("resources.nodes");
  if (job.task.launcher == layout::Launcher::kSingle && nodes > 1 && !local) {
    job.config.reject("resources.nodes",
                      fmt::format("resources.nodes is {}, but this worker is not in a step of srun", nodes),
                      "start it as `srun run worker ...`, or add --local to run one node's ranks");
  }
  check_config(job.config, int64_t{job.task.world_size} * plan::ranks_per_task(job.config, job.task));
}

store::RunFolder create_folder(const config::Config& config, const Invocation& invocation) {
  config::check_inputs(config);
  const auto run = create_run(config, invocation);
  run->keep();
  store::remember_root(config.text("run.root"), invocation.env);
  write_stdout(run->folder().dir.string() + "\n");
  return run->folder();
}

// In a script written by hand there is no supervisor, and the lead keeps the attempt's record itself.
int lead_alone(worker::Assignment& job, const store::RunFolder& folder) {
  const bool in_step = job.task.launcher == layout::Launcher::kSlurm;
  store::AttemptLog log = supervise::begin_attempt(folder, in_step ? job.task.job_id : std::nullopt, job.env);
  job.attempt = {folder, log.number()};
  Exit exit;
  try {
    exit.status = worker::run_worker(job);
  } catch (const std::exception& error) {
    exit.status = report(error);
  }
  log.ended(supervise::outcome_of(exit, false), "the lead " + exit.describe());
  report_ending(folder, "it was told to end", std::nullopt);
  return exit.status;
}

int run_worker(const Options& options, const Invocation& invocation) {
  const Env& env = invocation.env;
  const auto folder =
      is_dir(options.target) ? std::optional(store::RunFolder{fs::canonical(options.target)}) : std::nullopt;
  if (folder && !options.overrides.empty()) {
    throw UsageError("a run folder's config is frozen",
                     "give KEY=VALUE to run resume, or give run worker a config file");
  }
  if (!folder && options.attempt)
    throw UsageError(options.target + " is not a folder on " + host_name(),
                     "put run.root on a file system that every node sees");
  if (folder) store::read_info(*folder);
  worker::Assignment job{folder ? config::load_frozen(folder->config(), {}, env)
                                : config::load(options.target, options.overrides, env),
                         options.local ? layout::single(env) : layout::detect(env), env, options.attempt};
  check_step(job, options.local);
  if (!worker::is_lead(job.task)) return worker::run_worker(job);
  if (!folder || !options.attempt)
    return lead_alone(job, folder ? *folder : create_folder(job.config, invocation));
  job.attempt = {*folder, *options.attempt};
  return worker::run_worker(job);
}

}  // namespace

Subcommand add_worker(CLI::App& app) {
  const auto options = std::make_shared<Options>();
  CLI::App* parser = app.add_subcommand("worker", "Start and watch the ranks of one task of srun");
  parser->add_option("target", options->target, "A run folder, or a config file for a new run")
      ->type_name("DIR|CONFIG")
      ->required();
  add_overrides(*parser, options->overrides);
  parser->add_flag("--local", options->local, "Start one node's ranks, whatever launcher this shell is in");
  parser->add_option("--attempt", options->attempt, "The attempt's number, from the supervisor")
      ->check(CLI::NonNegativeNumber);
  parser->footer("Example, in your own sbatch script: srun run worker gpt.toml");
  return {parser, [options](const Invocation& invocation) { return run_worker(*options, invocation); }};
}

}  // namespace run::cli
