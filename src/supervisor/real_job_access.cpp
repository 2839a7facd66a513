#include "supervisor/real_job_access.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "checkpoint/read_progress.hpp"
#include "plan/program.hpp"
#include "plan/rank.hpp"
#include "runs/in_use.hpp"
#include "runs/notify.hpp"
#include "store/run_info.hpp"
#include "supervisor/program_source.hpp"

namespace run::supervisor {

store::Allocation allocation_of(const std::optional<std::string>& job_id, bool batch, const Env& env) {
  if (!job_id) return {};
  return {job_id, lookup(env, "SLURM_CLUSTER_NAME").value_or(""), batch,
          static_cast<int>(parse_count(lookup(env, "SLURM_RESTART_COUNT").value_or("")).value_or(0)),
          lookup(env, "SLURMD_NODENAME").value_or(host_name())};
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
  return placement;
}

FollowUp RealJobAccess::submit_follow_up(const Strings& excluded_nodes) {
  Strings options{"--dependency=afterany:" + job().id};
  if (!excluded_nodes.empty()) options.push_back("--exclude=" + join(excluded_nodes, ","));
  return submit_again(options, {});
}

FollowUp RealJobAccess::submit_again(const Strings& options, const Strings& after) {
  auto log =
      store::LaunchLog::claim(run_.folder, history().next_launch(), /*local=*/false, {}, /*follows=*/true);
  if (!log) return {};  // someone has resumed the run
  if (!after.empty()) log->waiting(after);
  const Env env = slurm::submission_env(plan::without_outer_rank(run_.env, /*new_job=*/true), {});
  const slurm::Answer answer = slurm::submit(run_.folder.script(), env, -1, options);
  record_answer(*log, answer);
  if (answer.refused) {
    if (slurm::is_unreachable(answer)) throw Error(answer.message);
    return {.refusal = answer.message};
  }
  if (!answer.job) warn("it is unclear whether Slurm took the follow-up job: {}", answer.message);
  return {answer.job};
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

void RealJobAccess::end_run(const store::Verdict& verdict) {
  store::release_space(run_.folder);
  record(store::event::decided(verdict));
  if (allocation.job_id) note("{} {}: {}", run_.folder.label(), name_of(verdict.state), verdict.reason);
  runs::notify(run_.folder, run_.config, verdict.state, verdict.reason, run_.env);
}

}  // namespace run::supervisor
