#include "supervise/rescue.hpp"

#include <thread>

#include "base/diagnosis.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/socket.hpp"
#include "supervise/signs.hpp"
#include "supervise/verdicts.hpp"

namespace run::supervise {
namespace {

using namespace std::chrono_literals;

Fault loss_of(const store::Attempt& attempt, const std::string& how) {
  return loss_of_node(attempt.node, fmt::format("lost {}, where the supervisor ran: {}", attempt.node, how));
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
    log = store::AttemptLog::claim_rescue(run.folder, number,
                                          loss_of(attempt, host_name() + " cannot reach it"));
    if (!log) return;
  }
  if (reason && !node_failed) log->stopping(*reason);
  const Decision decision = judge(run, store::read_history(run.folder), job, /*can_restart=*/false);
  if (decision.verdict.action == store::Action::kRequeue) {
    send_back(run, *log, job, decision);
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
  for (Duration pause = 1s; !store::is_superseded(run.folder, attempt);
       pause = std::min<Duration>(2 * pause, 30s)) {
    try {
      if (!log && can_connect(resolve(supervisor.host).front().with_port(supervisor.port), 3s)) return;
      return try_rescue(run, attempt, log);
    } catch (const Error&) {
      std::this_thread::sleep_for(pause);  // in silence: this node may be the one that is cut off
    }
  }
}

void record_vanished(const store::RunFolder& folder, const store::Attempt& attempt) {
  if (attempt.verdict || attempt.stop || (attempt.fault && attempt.fault->cause != cause::kInterrupted))
    return;
  store::AttemptLog::claim_rescue(folder, attempt.number,
                                  loss_of(attempt, "it left no word, and Slurm requeued the job"));
}

}  // namespace run::supervise
