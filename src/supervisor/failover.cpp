#include "supervisor/failover.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include "base/back_off.hpp"
#include "base/process.hpp"
#include "base/socket.hpp"
#include "diagnose/faults.hpp"
#include "supervisor/job_step_command.hpp"
#include "supervisor/query.hpp"
#include "supervisor/real_job_access.hpp"
#include "supervisor/requeue.hpp"
#include "supervisor/stop_reason.hpp"

namespace run::supervisor {
namespace {

using namespace std::chrono_literals;

// The process that takes over may itself be killed, as when Slurm marks the lost node as down. After this
// many checks, a backup assumes so, and does the work. Checks count, and not seconds, since the controller
// may be slow.
constexpr int kWaitsForAnother = 10;

bool is_reachable(const protocol::SupervisorAddress& supervisor, Duration timeout) {
  return can_connect(resolve(supervisor.host).front().with_port(supervisor.port), timeout);
}

void record_killed_supervisor(const Context& run, pid_t pid, const Exit& exit) {
  RealJobAccess access(run);
  if (!access.holds_run()) return;
  const store::History history = access.history();
  const store::Attempt* attempt = history.current_attempt();
  if (attempt == nullptr || attempt->process.pid != pid ||
      (attempt->verdict && attempt->verdict->action != store::Action::kRestart))
    return;
  const Fault fault{.cause = cause::kSignal,
                    .host = run.allocation.node,
                    .detail = fmt::format("the supervisor on {} {}", run.allocation.node, exit.describe()),
                    .hint = "if no one killed it, the job ran out of memory; `run resume` continues the run"};
  if (access.claim_takeover(attempt->number, fault)) access.end_run({.reason = "it has lost its supervisor"});
}

}  // namespace

void take_over(JobAccess& access, const Rules& rules, int attempt, const std::string& own_host,
               Takeover& state) {
  bool& has_claimed = state.has_claimed;
  const slurm::JobState job = access.job_state();
  const store::History history = access.history();
  if (history.attempts.empty()) return;
  const store::Attempt& last = history.attempts.back();
  const bool is_own_job = last.job_id == access.allocation.job_id;
  const bool still_runs = job.is_running() && job.restarts == access.allocation.life;
  if (still_runs && is_own_job && last.was_taken_over && !last.final_state() && !has_claimed) {
    if (++state.waits < kWaitsForAnother) return;
    access.reopen_takeover(last.number);
    has_claimed = true;
  }
  // If the run goes on in a follow-up job, this one must end, unless it is an allocation of the user's.
  const bool is_batch_job = std::ranges::any_of(history.attempts, [&](const store::Attempt& one) {
    return one.batch && one.job_id == access.allocation.job_id;
  });
  if (!is_own_job || (history.current_attempt() == nullptr && history.current_launch()->job_id))
    return still_runs && is_batch_job ? access.cancel(access.job()) : void();
  // A node that was cut off may come back when the run is in a later allocation.
  if (last.life != access.allocation.life) return;
  // The workers learn the number of a restart in place only after its checkpoint has been found.
  const bool is_restarting = last.number == attempt + 1 && !last.began;
  if (last.number != attempt && !is_restarting) return;
  const auto request = store::request_for(history.requests, last.launch, last.job_id);
  const auto reason = reason_to_stop({.request = request, .job = job, .life = last.life});
  // The supervisor may have exited normally, or have been killed together with the job.
  const bool node_failed = reason && !last.stop && has({cause::kRequeued, cause::kNodeLost}, reason->cause);
  if (!has_claimed) {
    if (!last.batch || job.restarts > last.life + 1 || (!job.is_running() && (!node_failed || last.verdict)))
      return;
    if (job.is_running() && job.restarts > last.life) return;
    if (last.final_state()) return access.cancel(access.job());
    has_claimed = access.claim_takeover(
        last.number, diagnose::loss_of_supervisor(last.node, own_host + " cannot reach it"));
    if (!has_claimed) return;
  }
  if (reason && !node_failed) access.record(store::event::stopping(*reason));
  const Answer answer = answer_query(access, {AskSlurm::kNo, /*wants_history=*/true}, rules);
  if (!answer.folder_error.empty()) throw Error(answer.folder_error);
  if (!answer.holds_run) return;
  Situation situation = situation_of(answer, job, access.allocation);
  situation.can_restart = false;
  const Decision decision = decide(answer.history, rules, situation);
  access.remember(decision.evidence);
  const bool goes_on = decision.verdict.action == store::Action::kRequeue;
  goes_on ? void(requeue_run(access, job, decision)) : access.end_run(decision.verdict);
  // The batch script is gone, so a job that was not requeued would hold its nodes until its time limit.
  if (!goes_on || access.job_state().is_running()) access.cancel(access.job());
}

void fail_over(const Context& run, int attempt, const protocol::SupervisorAddress& supervisor,
               Takeover& state) {
  if (!find_program("squeue", run.env)) return;  // as in a container
  if (run.allocation.is_shared) return;          // its script, or else Slurm, requeues it
  // A worker's lease and this time together make recovery.heartbeat_timeout.
  const Duration timeout = std::max<Duration>(1s, run.config.duration("recovery.heartbeat_timeout") / 5);
  RealJobAccess access(run);
  state.has_claimed = false;  // a new `access` has no file open
  for (int failures = 1; run.holds_run() && !store::is_superseded(run.folder, attempt + 1); ++failures) {
    try {
      if (!state.has_claimed && is_reachable(supervisor, timeout)) return;
      return take_over(access, Rules::of(run.config, run.folder), attempt, host_name(), state);
    } catch (const Error&) {
      // Nothing is printed, since this node may be the one that is cut off.
      std::this_thread::sleep_for(back_off(failures, 30s));
    }
  }
}

void start_backups(const Context& run, const Env& env) {
  if (!plan::outlives_lost_node(run.config) || run.allocation.is_shared) return;
  const int64_t nodes = parse_count(lookup(env, "SLURM_JOB_NUM_NODES").value_or("")).value_or(1);
  const int64_t count = std::min<int64_t>(nodes - 1, kBackups);
  if (count <= 0) return;
  try {
    Strings argv = helper_step_options(static_cast<size_t>(count), env);
    argv.insert(argv.begin(), "srun");
    argv.insert(argv.end(), {"--exclude=" + run.allocation.node, "--no-kill", "--export=ALL",
                             "--job-name=run-deputy", "--quiet", run.folder.program("run"), "supervise",
                             run.folder.dir, "--run-id=" + run.run_id, "--deputy"});
    spawn({.argv = argv, .env = env});
  } catch (const Error& error) {
    warn("cannot start the backup supervisors: {}", error.what());
  }
}

int run_as_backup(const Context& run) {
  constexpr int kChecksPerTimeout = 5;
  const Signals signals = Signals::for_parent();
  const auto supervisor = protocol::SupervisorAddress::from(run.env, /*in_step=*/true);
  if (!supervisor) throw UsageError("--deputy is only for the supervisor's own use");
  const Duration pause = run.config.duration("recovery.heartbeat_timeout") / kChecksPerTimeout;
  // A supervisor that was never reachable may only be behind a firewall, so it does not count as lost.
  std::optional<Clock::time_point> seen_at;
  // The second backup waits twice as long, so that only one of them steps in.
  Takeover takeover{.waits = lookup(run.env, "SLURM_PROCID") == "0" ? 0 : -kWaitsForAnother};
  for (int misses = 0;;) {
    if (is_reachable(*supervisor, pause)) {
      seen_at = Clock::now();
      misses = 0;
    } else if (seen_at && ++misses >= 2 && Clock::now() - *seen_at > kChecksPerTimeout * pause) {
      fail_over(run, store::read_history(run.folder).next_attempt() - 1, *supervisor, takeover);
    }
    if (const auto signal = signals.next(pause);
        signal && *signal != SIGCHLD && !Signals::is_warning(*signal))
      return 0;
  }
}

std::optional<int> fork_supervisor(const Context& run, const Signals& signals) {
  const pid_t supervisor = fork();
  if (supervisor < 0) throw_errno("cannot start a process");
  if (supervisor == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    return std::nullopt;
  }
  while (true) {
    if (const auto signal = signals.next(1h); signal && *signal != SIGCHLD) kill(supervisor, *signal);
    while (const auto child = reap()) {
      if (child->pid != supervisor) continue;
      if (child->exit.signal == 0) return child->exit.status;
      record_killed_supervisor(run, supervisor, child->exit);
      return kExitFailed;
    }
  }
}

}  // namespace run::supervisor
