#include "supervisor/requeue.hpp"
#include "supervisor/program_source.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "checkpoint/read_progress.hpp"
#include "layout/hostlist.hpp"
#include "plan/rank.hpp"
#include "runs/notify.hpp"
#include "supervisor/stop_reason.hpp"

namespace run::supervisor {
namespace {

Strings hosts_in(const std::string& list) { return list.empty() ? Strings() : layout::expand_hosts(list); }

// Not knowing where else the job could run must not keep it from going back to the queue.
Strings exclusions_for(const Context& run, const Strings& unwanted) {
  try {
    return exclusions(slurm::Controller(run.env).placement(run.job()), unwanted);
  } catch (const Error& error) {
    warn("cannot tell which nodes the job can do without: {}", error.what());
    return {};
  }
}

// Returns Slurm's refusal, if it refuses.
std::optional<std::string> follow_up(const Context& run, const slurm::JobState& job,
                                     const Strings& excluded) {
  Strings options{"--dependency=afterany:" + run.job().id};
  if (!excluded.empty()) options.push_back("--exclude=" + join(excluded, ","));
  const FollowUp answer = submit_follow_up(run, options);
  if (!answer.job) return answer.refusal;
  note("job {} may not be requeued, so job {} follows it", run.job().id, answer.job->id);
  try {
    const slurm::Controller controller(run.env);
    const auto reason = job.is_running()
                            ? reason_to_stop({.job = controller.state(run.job()), .life = job.restarts})
                            : std::nullopt;
    if (reason && reason->cause == cause::kCancelled) controller.cancel(*answer.job);
  } catch (const Error& error) {
    warn("{}", error.what());
  }
  return std::nullopt;
}

// Returns false if Slurm does not allow it.
bool requeue(const Context& run, const slurm::Controller& controller, const slurm::JobState& job) {
  if (!job.may_requeue) return false;
  bool refused = false;
  try {
    controller.requeue(run.job(), /*only_if_running=*/job.is_running());
  } catch (const Error&) {
    refused = true;  // or done, and the answer was lost
  }
  const slurm::JobState after = controller.state(run.job());
  if (after.restarts > job.restarts) return true;
  if (refused && after.name == job.name) return false;
  throw Error(fmt::format("job {} was not requeued, and is {}", run.job().id, after.name));
}

}  // namespace

void record_answer(store::LaunchLog& log, const slurm::Answer& answer) {
  if (answer.job) return log.submitted(answer.job->id, answer.job->cluster);
  if (answer.refused) return log.refused(answer.message);
  log.unclear(answer.message);
}

FollowUp submit_follow_up(const Context& run, const Strings& options, const Strings& after) {
  const store::History history = store::read_history(run.folder);
  auto log =
      store::LaunchLog::claim(run.folder, history.next_launch(), /*local=*/false, {}, /*follows=*/true);
  if (!log) return {};  // someone has resumed the run
  if (!after.empty()) log->waiting(after);
  const Env env = slurm::submission_env(plan::without_outer_rank(run.env, /*new_job=*/true), {});
  const slurm::Answer answer = slurm::submit(run.folder.script(), env, -1, options);
  record_answer(*log, answer);
  if (answer.refused) {
    if (slurm::is_unreachable(answer)) throw Error(answer.message);
    return {.refusal = answer.message};
  }
  if (!answer.job) warn("it is unclear whether Slurm took the follow-up job: {}", answer.message);
  return {answer.job};
}

store::CheckpointProgress progress_of(const Context& run) {
  const auto glob = plan::checkpoint_glob(run.config, run.run_id);
  if (!glob) return checkpoint::read_progress(run.folder, std::nullopt, {});
  return checkpoint::read_progress(run.folder, checkpoint::Pattern(run.folder, *glob),
                                   store::read_history(run.folder));
}

Strings exclusions(const slurm::Placement& placement, const Strings& unwanted) {
  Strings excluded = hosts_in(placement.excluded);
  const Strings required = hosts_in(placement.required);
  Strings open;
  for (const std::string& list : placement.kinds) {
    const Strings kind = hosts_in(list);
    if (std::ranges::any_of(unwanted, [&](const std::string& host) { return has(kind, host); }))
      open.insert(open.end(), kind.begin(), kind.end());
  }
  std::ranges::sort(open);
  open.erase(std::ranges::unique(open).begin(), open.end());
  std::erase_if(open, [&](const std::string& host) { return has(excluded, host); });
  for (const std::string& host : unwanted) {
    if (std::ssize(open) > placement.nodes && !has(required, host) && std::erase(open, host) > 0)
      excluded.push_back(host);
  }
  return excluded;
}

Decision judge(const Context& run, const store::History& history, const std::optional<slurm::JobState>& job,
               bool can_restart) {
  const Rules rules = Rules::of(run.config);
  Situation situation{.progress = progress_of(run),
                      .nodes = job && job->is_running() ? hosts_in(job->nodes) : Strings(),
                      .own_job = run.allocation.batch,
                      .requeued = job && job->restarts > run.allocation.life,
                      .can_restart = can_restart,
                      .expects_client = !is_resumable(history, rules) && expects_client(run)};
  Decision decision = decide(history, rules, situation);
  if (decision.verdict.action != store::Action::kRequeue || decision.left_out.empty()) return decision;
  const Strings excluded = exclusions_for(run, decision.left_out);
  situation.can_replace =
      std::ranges::all_of(decision.left_out, [&](const std::string& host) { return has(excluded, host); });
  return decide(history, rules, situation);
}

void requeue_run(const Context& run, store::AttemptLog& log, const slurm::JobState& job,
                 const Decision& decision) {
  const slurm::Controller controller(run.env);
  if (reason_to_stop({.job = job, .life = run.allocation.life, .grace_end = job.end_time})
          .value_or(Fault{})
          .cause == cause::kCancelled)
    return end_run(run, log, {.state = store::State::kCancelled, .reason = "the job was cancelled"});
  const bool moves = !decision.left_out.empty() || !job.may_requeue;
  const Strings excluded = moves ? exclusions_for(run, decision.left_out) : Strings();
  log.decided(decision.verdict);
  note("back to the queue: {}", decision.verdict.reason);
  if (job.restarts == run.allocation.life && !requeue(run, controller, job)) {
    if (const auto refusal = follow_up(run, job, excluded))
      end_run(run, log, {.reason = "Slurm would neither requeue the job nor take another: " + *refusal});
    return;
  }
  try {
    // Only a pending job takes this.
    if (!excluded.empty()) controller.update(run.job(), "ExcNodeList=" + join(excluded, ","));
  } catch (const Error& error) {
    warn("cannot keep the job off {}: {}", join(decision.left_out, ", "), error.what());
  }
}

void end_run(const Context& run, store::AttemptLog& log, const store::Verdict& verdict) {
  store::release_space(run.folder);
  log.decided(verdict);
  if (run.allocation.job_id) note("{} {}: {}", run.folder.label(), name_of(verdict.state), verdict.reason);
  runs::notify(run.folder, run.config, verdict.state, verdict.reason, run.env);
}

}  // namespace run::supervisor
