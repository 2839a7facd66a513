#include "supervisor/context.hpp"

#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "config/load.hpp"
#include "diagnose/log_patterns.hpp"
#include "layout/layout.hpp"
#include "plan/setup.hpp"
#include "plan/slot.hpp"
#include "store/run_info.hpp"
#include "supervisor/real_job_access.hpp"

namespace run::supervisor {

Context read_context(const fs::path& dir, const std::optional<std::string>& expected_id, bool local,
                     const Env& env) {
  const store::RunFolder folder{fs::weakly_canonical(dir)};
  const store::RunInfo info = store::read_info(folder);
  if (expected_id) store::check_holds_run(folder, *expected_id);
  const auto job_id = local ? std::nullopt : layout::job_id(env);
  const store::History history = store::read_history(folder);
  const store::Launch* launch = history.current_launch();
  const bool here = launch != nullptr && launch->local && launch->job_id == job_id;
  Context run{folder,
              config::load_frozen(folder.config(), {}, env),
              allocation_of(job_id, !here, env),
              env,
              info.run_id,
              info.is_evaluation()};
  if (job_id) run.env.erase("SLURM_CLUSTERS");  // the job is on this cluster, and so are its job steps
  const int64_t asked =
      run.config.integer("resources.nodes") + (here ? 0 : run.config.integer("resources.spare_nodes"));
  const int64_t given = parse_count(lookup(env, "SLURM_JOB_NUM_NODES").value_or("")).value_or(asked);
  run.allocation.gpus = (job_id ? std::min(asked, given) : 1) * run.config.integer("resources.gpus_per_node");
  if (run.allocation.is_shared) run.allocation.side_by_side = plan::Slot::from(env).count;
  run.allocation.since = own_start_time();
  return run;
}

Fault setup_fault(const Context& run, const std::string& line) {
  const std::string detail =
      plan::describe_failure(run.config, plan::kJobSetup, static_cast<size_t>(parse_count(line).value_or(0)));
  Fault fault = diagnose::explain(
      {.cause = cause::kSetup, .host = host_name(), .detail = detail, .log = run.folder.job_log().filename()},
      tail_of(run.folder.job_log()));
  note("{}", detail);
  return fault;
}

}  // namespace run::supervisor
