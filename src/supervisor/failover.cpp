#include "supervisor/failover.hpp"

#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/signals.hpp"
#include "base/socket.hpp"
#include "diagnose/log_patterns.hpp"
#include "supervisor/requeue.hpp"
#include "supervisor/stop_reason.hpp"

namespace run::supervisor {
namespace {

using namespace std::chrono_literals;

bool is_in_reach(const protocol::SupervisorAddress& supervisor, Duration timeout) {
  return can_connect(resolve(supervisor.host).front().with_port(supervisor.port), timeout);
}

Fault loss_of(const store::Attempt& attempt, const std::string& how) {
  return diagnose::loss_of_node(attempt.node,
                                fmt::format("lost {}, where the supervisor ran: {}", attempt.node, how));
}

// Throws an Error if it should be tried again. Of a node that is cut off, the controller hears nothing, so
// only one that is not can write here.
void try_rescue(const Context& run, int number, std::optional<store::AttemptLog>& log) {
  const slurm::Controller controller(run.env, -1, 15s);
  const slurm::JobState job = controller.state(run.job());
  store::History history = store::read_history(run.folder);
  if (history.current_attempt() == nullptr || history.attempts.back().number != number) return;
  const store::Attempt attempt = history.attempts.back();
  const auto request = store::request_for(history.requests, attempt.launch, attempt.job_id);
  const auto reason = reason_to_stop({.request = request, .job = job, .life = attempt.life});
  // The supervisor may have ended in good order, or have been killed along with the job.
  const bool node_failed =
      reason && !attempt.stop && has({cause::kRequeued, cause::kNodeLost}, reason->cause);
  if (!log) {
    if (!attempt.batch || job.restarts > attempt.life + 1 ||
        (!job.is_running() && (!node_failed || attempt.verdict)))
      return;
    if (job.is_running() && job.restarts > attempt.life) return;
    if (attempt.final_state()) return controller.cancel(run.job());
    log = store::AttemptLog::claim_rescue(run.folder, number,
                                          loss_of(attempt, host_name() + " cannot reach it"));
    if (!log) return;
  }
  if (reason && !node_failed) log->stopping(*reason);
  const Decision decision = judge(run, store::read_history(run.folder), job, /*can_restart=*/false);
  if (decision.verdict.action == store::Action::kRequeue) {
    requeue_run(run, *log, job, decision);
  } else {
    end_run(run, *log, decision.verdict);
  }
  // With no script left to exit, a job that was not requeued would hold its nodes until its time limit.
  if (decision.verdict.action == store::Action::kEnd || controller.state(run.job()).is_running())
    controller.cancel(run.job());
}

}  // namespace

void rescue(const Context& run, int attempt, const protocol::SupervisorAddress& supervisor) {
  if (!find_program("squeue", run.env)) return;  // as in a container
  std::optional<store::AttemptLog> log;
  for (Duration pause = 1s; run.is_in_place() && !store::is_superseded(run.folder, attempt);
       pause = std::min<Duration>(2 * pause, 30s)) {
    try {
      if (!log && is_in_reach(supervisor, 3s)) return;
      return try_rescue(run, attempt, log);
    } catch (const Error&) {
      std::this_thread::sleep_for(pause);  // in silence: this node may be the one that is cut off
    }
  }
}

void start_backups(const Context& run, const Env& env) {
  const int others = run.config.count("resources.nodes") + run.config.count("resources.spare_nodes") - 1;
  const int count = std::min(others, kBackups);
  try {
    spawn(
        {.argv = {"srun", fmt::format("--nodes={}", count), fmt::format("--ntasks={}", count),
                  "--ntasks-per-node=1", "--exclude=" + run.allocation.node, "--overlap", "--mem=0",
                  "--no-kill", "--export=ALL", "--job-name=run-deputy", "--quiet", run.folder.program("run"),
                  "supervise", run.folder.dir, "--run-id=" + run.run_id, "--deputy"},
         .env = env});
  } catch (const Error& error) {
    warn("no other node can stand in for the supervisor: {}", error.what());
  }
}

int run_as_backup(const Context& run) {
  constexpr int kLooks = 5;
  const Signals signals = Signals::for_parent();
  const auto supervisor = protocol::SupervisorAddress::from(run.env, /*in_step=*/true);
  if (!supervisor) throw UsageError("--deputy is for the supervisor to give");
  const Duration pause = run.config.duration("recovery.heartbeat_timeout") / kLooks;
  // One that was never in reach may be behind a firewall.
  std::optional<Clock::time_point> seen_at;
  for (int misses = 0;;) {
    if (is_in_reach(*supervisor, pause)) {
      std::tie(seen_at, misses) = std::pair(Clock::now(), 0);
    } else if (seen_at && ++misses >= 2 && Clock::now() - *seen_at > kLooks * pause) {
      rescue(run, store::read_history(run.folder).next_attempt() - 1, *supervisor);
    }
    if (const auto signal = signals.next(pause);
        signal && *signal != SIGCHLD && !Signals::is_warning(*signal))
      return 0;
  }
}

void record_vanished(const store::RunFolder& folder, const store::Attempt& attempt) {
  if (attempt.verdict || attempt.stop || (attempt.fault && attempt.fault->cause != cause::kInterrupted))
    return;
  store::AttemptLog::claim_rescue(folder, attempt.number,
                                  loss_of(attempt, "it left no word, and Slurm requeued the job"));
}

}  // namespace run::supervisor
