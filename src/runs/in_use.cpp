#include "runs/in_use.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "runs/job_identity.hpp"

namespace run::runs {
namespace {

using Verdict = std::optional<Blocker>;

// If the check fails, the run counts as in use.
Verdict in_use_on_error(const std::function<Verdict()>& ask) {
  try {
    return ask();
  } catch (const Error& error) {
    return Blocker{error.what(),
                   "try again from where it ran; if you know that it has ended, resume with --force", false};
  }
}

Verdict process_verdict(const store::Process& process, const Probes& probes) {
  if (!probes.is_running(process)) return std::nullopt;
  return Blocker{fmt::format("process {} on {} is running it", process.pid, process.host),
                 "wait for it, or end it"};
}

Verdict job_verdict(const slurm::Job& job, const Probes& probes) {
  if (!probes.job_state(job).is_alive()) return std::nullopt;
  return Blocker{fmt::format("its job {} is still queued or running", job.id),
                 "wait for it, or end it with: run stop " + job.id};
}

Verdict attempt_verdict(const store::Attempt& attempt, const Probes& probes) {
  if (attempt.final_state()) return std::nullopt;
  if (!attempt.job_id) return process_verdict(attempt.process, probes);
  Verdict job = job_verdict({*attempt.job_id, attempt.cluster}, probes);
  // An interactive allocation outlives the runs that are started in it, so the process decides.
  return job && !attempt.batch ? process_verdict(attempt.process, probes) : job;
}

}  // namespace

bool is_running_here(const store::Process& process, const store::RunFolder& folder) {
  if (process.host != host_name())
    throw Error(fmt::format("process {} on {} cannot be seen from here", process.pid, process.host));
  return process.runs_here() && is_process_of(process, folder);
}

bool waits_in_shared_job(const store::History& history, const slurm::JobState& job) {
  const store::Attempt* attempt = history.current_attempt();
  if (!history.shares_job()) return false;
  return attempt == nullptr || attempt->life != job.restarts ||
         (attempt->verdict && attempt->verdict->action == store::Action::kRequeue);
}

Probes real_probes(const store::RunFolder& folder, const Env& env) {
  return {[=](const store::Process& process) { return is_running_here(process, folder); },
          [=](const slurm::Job& job) {
            const slurm::JobState state = slurm::Controller(env).state(job);
            return is_job_of(state, folder, store::read_history(folder)) ? state : slurm::JobState();
          },
          [=] {
            return job_of_launch(slurm::Controller(env).queue({getuid()}), folder,
                                 store::read_history(folder));
          }};
}

Verdict launch_blocker(const store::History& history, const Probes& probes) {
  return in_use_on_error([&]() -> Verdict {
    const store::Launch* launch = history.current_launch();
    const store::Attempt* attempt = history.current_attempt();
    // A point that was stopped while it waited will not start, although its job goes on with the others.
    if (launch != nullptr && launch->shares_job && launch->job_id &&
        store::request_for(history.requests, launch->number, launch->job_id) &&
        waits_in_shared_job(history, probes.job_state({*launch->job_id, launch->cluster})))
      return std::nullopt;
    if (attempt != nullptr) {
      if (Verdict verdict = attempt_verdict(*attempt, probes)) return verdict;
    }
    if (launch == nullptr) return std::nullopt;
    // Once a launch has begun an attempt, only that attempt needs checking.
    const bool began = std::ranges::any_of(history.attempts, [&](const store::Attempt& one) {
      return one.launch == launch->number && (!launch->job_id || one.job_id == launch->job_id);
    });
    if (began) return std::nullopt;
    if (launch->job_id && !launch->local) return job_verdict({*launch->job_id, launch->cluster}, probes);
    if (!launch->answered) {
      if (Verdict verdict = process_verdict(launch->process, probes)) return verdict;
    }
    const auto job = launch->local ? std::nullopt : probes.find_job();
    return job ? job_verdict(*job, probes) : std::nullopt;
  });
}

Verdict attempt_blocker(const store::History& history, const std::optional<std::string>& job_id,
                        const Probes& probes) {
  // The resume that made this launch has already checked the attempts of earlier launches.
  const store::Attempt* attempt = history.current_attempt();
  if (attempt == nullptr || (attempt->batch && attempt->job_id == job_id)) return std::nullopt;
  return in_use_on_error([&] { return attempt_verdict(*attempt, probes); });
}

bool is_out_of_date(const store::History& history, const store::Allocation& allocation) {
  const store::Attempt* last = history.current_attempt();
  return last != nullptr && allocation.batch && last->job_id == allocation.job_id &&
         last->life > allocation.life;
}

store::AttemptLog begin_attempt(const store::RunFolder& folder, const store::History& history,
                                const store::Allocation& allocation, const Env& env,
                                const std::optional<store::CheckpointProgress>& progress) {
  if (is_out_of_date(history, allocation))
    throw Error(folder.label() + " is in use: its job was requeued, and has started again");
  if (const auto blocker = attempt_blocker(history, allocation.job_id, real_probes(folder, env)))
    throw Error(folder.label() + " is in use: " + blocker->who, blocker->hint);
  auto attempt = store::AttemptLog::claim(folder, history, allocation, progress);
  if (attempt) return std::move(*attempt);
  // The supervisor of this job's previous allocation may have been first, and must not hold up this one.
  const store::History now = store::read_history(folder);
  if (allocation.life > 0 && now.next_attempt() > history.next_attempt())
    return begin_attempt(folder, now, allocation, env, progress);
  throw Error(folder.label() + " is in use: another attempt has just begun");
}

}  // namespace run::runs
