#include "submit/run_as_worker.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "config/load.hpp"
#include "config/rules.hpp"
#include "plan/rank.hpp"
#include "plan/setup.hpp"
#include "protocol/supervisor_address.hpp"
#include "runs/in_use.hpp"
#include "runs/notify.hpp"
#include "runs/status.hpp"
#include "store/find.hpp"
#include "store/programs.hpp"
#include "submit/checks.hpp"
#include "submit/freeze_code.hpp"
#include "submit/new_run.hpp"
#include "supervisor/failover.hpp"
#include "supervisor/machine.hpp"
#include "supervisor/real_job_access.hpp"
#include "view/ending.hpp"
#include "worker/detach.hpp"
#include "worker/driver.hpp"

namespace run::submit {
namespace {

using layout::Launcher;

store::RunFolder find_on_this_node(const fs::path& dir) {
  if (is_dir(dir)) return {fs::canonical(dir)};
  throw UsageError(dir.string() + " is not a folder on " + host_name(),
                   "put run.root on a file system that every node has");
}

layout::Layout find_place(const config::Config& config, const WorkOptions& options, const Env& env) {
  const bool local = options.local;
  const int nodes = config.count("resources.nodes");
  if (const auto node = config.find<int>("launch.node_rank")) {
    check_config(config, int64_t{nodes} * config.ranks_per_node());
    layout::Layout place = layout::by_hand(env, *node, nodes, config.text("launch.master_addr"));
    place.master_port = config.find<int>("launch.master_port").value_or(place.master_port);
    return place;
  }
  layout::Layout place = local ? layout::single(env) : layout::detect(env);
  if (place.launcher == Launcher::kSingle && nodes > 1 && !local) {
    config.reject(
        "resources.nodes",
        fmt::format("resources.nodes is {}, but this worker is not in a step of srun", nodes),
        "start it as `srun run worker ...`; without Slurm, set launch.node_rank and launch.master_addr");
  }
  if (plan::address_of(config, place, 0, env).empty()) {
    throw UsageError("mpirun does not tell a worker where rank 0 is",
                     "set MASTER_ADDR or launch.master_addr to its host");
  }
  if (options.attempt) return place;  // submit has checked the rest
  const int64_t ranks = int64_t{place.world_size} * plan::ranks_per_task(config, place);
  check_config(config, ranks);
  const auto mismatch = local ? std::nullopt : config::check_started_ranks(config, ranks);
  if (mismatch && worker::hosts_coordinator(place)) warn("{}", *mismatch);
  return place;
}

store::RunFolder create_folder(const config::Config& given, const layout::Layout& task,
                               const Invocation& invocation) {
  const layout::Layout place = layout::rank_within(task, plan::ranks_per_task(given, task), 0);
  const auto run =
      create_run(config::with_seed(config::with_shape(given, place.shape())), {.job = false}, invocation);
  run->keep();
  store::remember_root(given.text("run.root"), invocation.env);
  write_stdout(run->folder().dir.string() + "\n");
  explain_snapshot(run->folder(), given, store::read_info(run->folder()));
  note("rank 0's output goes to {}", run->folder().rank_log(0).string());
  return run->folder();
}

// Under the user's own launcher there is no supervisor, so the coordinator records the attempt itself.
int coordinate_without_supervisor(worker::Assignment& job, const store::RunFolder& folder) {
  if (!job.config.list(plan::kJobSetup).empty())
    warn("setup.job is not run, since run did not write the script that started this worker");
  const auto job_id = job.task.launcher == Launcher::kSlurm ? job.task.job_id : std::nullopt;
  store::AttemptLog log =
      runs::begin_attempt(folder, store::read_history(folder),
                          supervisor::allocation_of(job_id, /*batch=*/false, job.env), job.env);
  const std::string run_id = store::read_info(folder).run_id;
  job.attempt = {folder, run_id, log.number()};
  if (!job.config.uses_recipe()) store::keep_client(folder);
  Exit exit;
  try {
    exit.status = worker::run_worker(job).worker.status;
  } catch (const std::exception& error) {
    exit.status = report(error);
  }
  log.add(store::event::ended(supervisor::outcome_of(exit, false), "the coordinator " + exit.describe()));
  if (!store::holds_run(folder, run_id)) return kExitFailed;
  if (const auto ended = runs::recorded_end(store::read_history(folder)))
    runs::notify(folder, job.config, ended->state, ended->reason, job.env);
  view::report_ending(folder, "it was told to end", std::nullopt);
  return exit.status;
}

int work_under_supervisor(worker::Assignment& job, const store::RunFolder& folder, int attempt) {
  if (job.task.launcher == Launcher::kSlurm) keep_own_program_in_memory();
  const auto given_id = lookup(job.env, protocol::kRunIdVariable);
  const std::string run_id = given_id ? *given_id : store::read_info(find_on_this_node(folder.dir)).run_id;
  if (worker::hosts_coordinator(job.task)) {
    job.attempt = {find_on_this_node(folder.dir), run_id, attempt};
    store::check_holds_run(folder, run_id);
  }
  const auto [result, lost_supervisor] = worker::run_worker(job);
  const auto supervisor = job.supervisor();
  const bool is_backup = job.task.local_rank == 0 && job.task.node_rank <= supervisor::kBackups;
  if (supervisor && job.task.launcher == Launcher::kSlurm &&
      (lost_supervisor || (result.lost_coordinator && is_backup))) {
    supervisor::Takeover takeover;
    supervisor::fail_over(
        {folder, job.config, supervisor::allocation_of(job.task.job_id, /*batch=*/true, job.env), job.env,
         run_id},
        result.attempt, *supervisor, takeover);
  }
  return result.status;
}

int work(const config::Config& config, const std::optional<store::RunFolder>& folder,
         const WorkOptions& options, const Invocation& invocation) {
  worker::Assignment job{config, find_place(config, options, invocation.env), invocation.env,
                         options.attempt};
  if (options.tidy) {
    worker::tidy_node(job);
    return 0;
  }
  if (!options.attempt && job.task.local_rank == 0) check_surroundings(config, invocation.env);
  if (job.task.launcher == Launcher::kSlurm && config.flag("launch.shield") &&
      !worker::is_in_slurm_cgroup()) {
    if (const auto status = worker::detach_from_task()) return *status;
  }
  if (folder && options.attempt) return work_under_supervisor(job, *folder, *options.attempt);
  if (!worker::hosts_coordinator(job.task)) return worker::run_worker(job).worker.status;
  return coordinate_without_supervisor(job, folder ? *folder : create_folder(config, job.task, invocation));
}

}  // namespace

int run_as_worker(const WorkOptions& options, const Invocation& invocation) {
  const Env& env = invocation.env;
  const auto frozen = lookup(env, protocol::kConfigVariable);
  if (frozen && options.attempt && options.overrides.empty()) {
    const store::RunFolder folder{fs::absolute(options.target)};
    return work(config::parse_frozen(*frozen, folder.config(), env), folder, options, invocation);
  }
  if (!options.attempt && !is_dir(options.target))
    return work(config::load(options.target, options.overrides, env), std::nullopt, options, invocation);
  const store::RunFolder folder = find_on_this_node(options.target);
  store::read_info(folder);
  if (!options.attempt) store::check_owned(folder);
  if (!std::ranges::all_of(options.overrides,
                           [](const std::string& text) { return text.starts_with("launch."); })) {
    throw UsageError("a run folder's config is frozen, except for [launch]",
                     "give KEY=VALUE to run resume, or give run worker a config file");
  }
  return work(config::load_frozen(folder.config(), options.overrides, env), folder, options, invocation);
}

int run_as_worker(const config::Config& config, const Invocation& invocation) {
  return work(config, std::nullopt, {}, invocation);
}

}  // namespace run::submit
