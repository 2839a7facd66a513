#include "supervisor/real_job_access.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "checkpoint/read_progress.hpp"
#include "layout/hostlist.hpp"
#include "plan/node_counts.hpp"
#include "plan/program.hpp"
#include "plan/rank.hpp"
#include "plan/slot.hpp"
#include "runs/in_use.hpp"
#include "runs/job_identity.hpp"
#include "runs/notify.hpp"
#include "store/bad_nodes.hpp"
#include "store/run_info.hpp"
#include "supervisor/program_source.hpp"

namespace run::supervisor {

store::Allocation allocation_of(const std::optional<std::string>& job_id, bool batch, const Env& env) {
  if (!job_id) return {};
  return {.job_id = job_id,
          .cluster = lookup(env, "SLURM_CLUSTER_NAME").value_or(""),
          .batch = batch,
          .life = static_cast<int>(parse_count(lookup(env, "SLURM_RESTART_COUNT").value_or("")).value_or(0)),
          .node = lookup(env, "SLURMD_NODENAME").value_or(host_name()),
          .is_shared = lookup(env, plan::kSharedJobVariable) == job_id};
}

void record_answer(store::LaunchLog& log, const slurm::Answer& answer) {
  if (answer.job) return log.submitted(answer.job->id, answer.job->cluster);
  if (answer.refused) return log.refused(answer.message);
  log.unclear(answer.message);
}

// A job with spare nodes shrinks when one goes down, but asks for all of them again once it is requeued.
slurm::Placement RealJobAccess::placement() {
  slurm::Placement placement = controller().placement(job());
  placement.nodes = std::max(
      placement.nodes, run_.config.count("resources.nodes") + run_.config.count("resources.spare_nodes"));
  if (const auto counts = plan::NodeCounts::of(run_.config); counts.can_shrink())
    placement.nodes = static_cast<int>(counts.fewest());
  const store::History now = history();
  if (const store::Launch* launch = now.users_launch()) placement.avoided = launch->avoided;
  return placement;
}

// Without resources.time, only Slurm knows what the whole limit would be.
bool RealJobAccess::has_less_time(const slurm::JobState& job) {
  return run_.config.has("resources.min_time") && job.time_limit &&
         *job.time_limit < run_.config.limit("resources.time").value_or(Duration::max());
}

slurm::Job RealJobAccess::job_to_read() const {
  slurm::Job own = job();
  if (contains(own.id, "_")) own.task_number = lookup(run_.env, "SLURM_JOB_ID").value_or("");
  return own;
}

Env RealJobAccess::sbatch_env() const {
  return slurm::submission_env(plan::without_outer_rank(run_.env, /*new_job=*/true), {});
}

bool RealJobAccess::can_run_without(const Strings& nodes) {
  return !slurm::finds_no_nodes(
      slurm::test_submit(run_.folder.script(), sbatch_env(), {"--exclude=" + layout::compress_hosts(nodes)}));
}

// Slurm's `after` dependency is met once this job has started, so that new job may start at once. Either
// option replaces a dependency in the script, whose job Slurm may have forgotten.
FollowUp RealJobAccess::submit_follow_up(const Strings& excluded_nodes, Start start) {
  Strings options{(start == Start::kAtOnce ? "--dependency=after:" : "--dependency=afterany:") + job().id};
  if (!excluded_nodes.empty()) options.push_back("--exclude=" + layout::compress_hosts(excluded_nodes));
  return submit_again(options, {});
}

// A `run stop` or `run cancel` that came while sbatch ran could not know which job would go on.
void RealJobAccess::pass_on_requests(int since_launch, const std::string& job_id) {
  const store::History now = history();
  for (const store::Request& request : now.requests) {
    if (request.launch >= since_launch)
      store::record_request(run_.folder, {request.cancel, now.launch_number(), job_id});
  }
}

FollowUp RealJobAccess::submit_again(const Strings& options, const Strings& after) {
  const store::History before = history();
  auto log =
      store::LaunchLog::claim(run_.folder, before.next_launch(), /*local=*/false, {}, /*follows=*/true);
  if (!log) return {};  // someone has resumed the run
  if (!after.empty()) log->waiting(after);
  slurm::Answer answer = slurm::submit(run_.folder.script(), sbatch_env(), -1, options);
  const bool is_unclear = !answer.job && !answer.refused;
  if (is_unclear)
    answer.job = runs::find_submitted_job(controller(), run_.folder.script(), run_.run_id, job().id);
  // Trying again may give the run a second job, which then exits at once. Not trying may leave it none.
  answer.refused = !answer.job;
  record_answer(*log, answer);
  pass_on_requests(before.launch_number(), answer.job ? answer.job->id : job().id);
  if (answer.job) return {answer.job};
  if (is_unclear || slurm::is_unreachable(answer)) throw Error(answer.message);
  return {.refusal = answer.message};
}

store::CheckpointProgress RealJobAccess::progress(const store::History& history) {
  const auto glob = plan::checkpoint_glob(run_.config, run_.run_id);
  return checkpoint::read_progress(
      run_.folder, glob ? std::optional(checkpoint::Pattern(run_.folder, *glob)) : std::nullopt, history);
}

bool RealJobAccess::expects_client() {
  if (is_file(run_.folder.not_attached())) return false;
  try {
    const fs::path work_dir = store::read_info(run_.folder).work_dir(run_.folder);
    return plan::is_expected_to_resume(run_.config, read_program_source(run_.config, work_dir));
  } catch (const Error&) {
    return false;  // the run's folder is gone, which the caller deals with
  }
}

int RealJobAccess::begin_attempt() {
  const store::History before = history();
  log_ = runs::begin_attempt(run_.folder, before, allocation, run_.env, progress(before));
  return log_->number();
}

bool RealJobAccess::claim_attempt(const store::History& history, const store::CheckpointProgress& progress) {
  log_ = store::AttemptLog::claim(run_.folder, history, allocation, progress);
  return log_.has_value();
}

bool RealJobAccess::claim_takeover(int attempt, const Fault& fault) {
  log_ = store::AttemptLog::claim_takeover(run_.folder, attempt, fault);
  return log_.has_value();
}

void RealJobAccess::record(const store::Event& event) {
  if (log_) log_->add(event);
}

void RealJobAccess::remember(const std::vector<Fault>& bad_nodes) try {
  if (!run_.config.flag("recovery.avoid_bad_nodes")) return;
  const double now = epoch_seconds();
  const double until = now + seconds_of(run_.config.duration("recovery.remember_nodes_for"));
  for (const Fault& fault : bad_nodes)
    store::remember_node(
        {allocation.cluster, fault.host, fault.cause, fault.detail, run_.folder.dir, now, until}, run_.env);
} catch (const std::exception& error) {
  warn("cannot remember a bad node for your later runs: {}", error.what());
}

void RealJobAccess::end_run(const store::Verdict& verdict) {
  store::release_space(run_.folder);
  record(store::event::decided(verdict));
  if (allocation.job_id) note("{} {}: {}", run_.folder.label(), name_of(verdict.state), verdict.reason);
  runs::notify(run_.folder, run_.config, verdict.state, verdict.reason, run_.env);
}

}  // namespace run::supervisor
