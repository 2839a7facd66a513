#include "supervise/supervisor.hpp"

#include <fmt/chrono.h>

#include <ctime>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/signals.hpp"
#include "supervise/liveness.hpp"

namespace run::supervise {
namespace {

using store::Outcome;

std::string local_time(int64_t epoch) {
  const time_t time = epoch;
  tm parts{};
  localtime_r(&time, &parts);
  return fmt::format("{:%F %T}", parts);
}

// Trouble with the controller does not stop a run.
void record_time_limit(store::AttemptLog& attempt, const slurm::Job& job, const Env& env) {
  try {
    if (const auto end = slurm::Controller(env).end_time(job)) {
      attempt.time_limit(*end);
      note("job {} may run until {}", job.id, local_time(*end));
    }
  } catch (const Error& error) {
    warn("cannot read the job's time limit: {}", error.what());
  }
}

// srun answers TERM by killing its tasks outright, so a request to end goes to them through Slurm.
// If Slurm itself is ending the job, they have had it already.
// Before its lead has said which step it is, there are no ranks to spare.
void pass_on_to_step(const store::RunFolder& folder, const slurm::Job& job, pid_t srun, const Env& env) {
  try {
    const slurm::Controller controller(env);
    if (controller.state(job).name != "RUNNING") return;
    const auto step = store::read_history(folder).attempts.back().step;
    if (step) return controller.signal_steps({fmt::format("{}.{}", job.id, *step)}, SIGTERM);
  } catch (const Error& error) {
    warn("cannot tell the workers to end: {}", error.what());
  }
  kill(srun, SIGTERM);
}

}  // namespace

store::Allocation allocation_of(const std::optional<std::string>& job_id, bool batch, const Env& env) {
  if (!job_id) return {};
  return {job_id, lookup(env, "SLURM_CLUSTER_NAME").value_or(""), batch};
}

store::AttemptLog begin_attempt(const store::RunFolder& folder, const store::Allocation& allocation,
                                const Env& env) {
  const store::History history = store::read_history(folder);
  if (const auto occupant = attempt_blocker(history, allocation.job_id, real_probes(folder, env))) {
    throw Error(folder.label() + " is in use: " + occupant->who, occupant->hint);
  }
  auto attempt = store::AttemptLog::claim(folder, history, allocation);
  if (!attempt) throw Error(folder.label() + " is in use: another attempt has just begun");
  return std::move(*attempt);
}

Outcome outcome_of(const Exit& workers, bool told_to_end) {
  if (workers.ok()) return Outcome::kCompleted;
  return told_to_end || workers.status == kExitInterrupted ? Outcome::kInterrupted : Outcome::kFailed;
}

int supervise(const store::RunFolder& folder, Strings command, const store::Allocation& allocation,
              const Env& env) {
  const std::optional<std::string>& job_id = allocation.job_id;
  const Signals signals = Signals::for_parent();
  adopt_orphans();
  store::AttemptLog attempt = begin_attempt(folder, allocation, env);
  command.push_back(fmt::format("--attempt={}", attempt.number()));
  if (job_id) note("attempt {} of {} begins in job {}", attempt.number(), folder.label(), *job_id);

  pid_t child = 0;
  try {
    child = spawn({.argv = command, .env = env, .death_signal = SIGTERM});
  } catch (const Error& error) {
    attempt.ended(Outcome::kFailed, error.what());
    throw;
  }
  if (job_id) record_time_limit(attempt, {*job_id}, env);

  std::optional<Exit> exit;
  bool told_to_end = false;
  while (!exit) {
    const auto signal = signals.next(std::chrono::hours(1));
    while (const auto ended = reap()) {
      if (ended->pid == child) exit = ended->exit;
    }
    if (!signal || *signal == SIGCHLD) continue;
    if (!exit && !job_id) kill(child, *signal);
    if (!exit && job_id && !told_to_end) pass_on_to_step(folder, {*job_id}, child, env);
    told_to_end = true;
  }
  kill_descendants();

  const Outcome outcome = outcome_of(*exit, told_to_end);
  const std::string detail = (job_id ? "srun " : "the worker ") + exit->describe();
  attempt.ended(outcome, detail);
  if (job_id)
    note("attempt {} {}", attempt.number(),
         outcome == Outcome::kCompleted ? "completed" : "ended early: " + detail);
  if (outcome == Outcome::kCompleted) return 0;
  return outcome == Outcome::kInterrupted ? kExitInterrupted : kExitFailed;
}

}  // namespace run::supervise
