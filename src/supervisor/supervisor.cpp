#include "supervisor/supervisor.hpp"

#include <unistd.h>

#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "diagnose/log_patterns.hpp"

#include "layout/hostlist.hpp"
#include "plan/job.hpp"
#include "runs/in_use.hpp"
#include "supervisor/attempt_monitor.hpp"
#include "supervisor/failover.hpp"
#include "supervisor/job_step_command.hpp"
#include "supervisor/requeue.hpp"

namespace run::supervisor {
namespace {

using namespace std::chrono_literals;
using store::Action;
using store::Outcome;
using store::State;

int status_of(State state) {
  if (state == State::kCompleted) return 0;
  return state == State::kFailed ? kExitFailed : kExitInterrupted;
}

// A shared file system may fail for a while.
template <typename Work>
auto patiently(const Work& work) {
  for (Duration pause = 1s;; pause *= 2) {
    try {
      return work();
    } catch (const Error& error) {
      if (pause > 5min || Signals::ending_is_pending()) throw;
      warn("{}; trying again in {}", error.what(), format_duration(pause));
      std::this_thread::sleep_for(pause);
    }
  }
}

class Supervisor {
 public:
  Supervisor(const Context& run, Strings command)
      : run_(run),
        rules_(Rules::of(run.config)),
        launcher_(run, std::move(command)),
        history_(store::read_history(run.folder)),
        launch_(history_.launch_number()),
        lookout_(run, launch_) {
    adopt_orphans();
  }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() {
    try {
      kill_descendants();
    } catch (const std::exception& error) {
      report(error);
    }
  }

  // With a fault, no attempt can be made in this allocation.
  int run(const std::optional<Fault>& setup_fault) {
    if (const auto status = refuse_to_start()) return *status;
    store::AttemptLog log = begin_attempt(run_.folder, run_.allocation, run_.env, progress_of(run_));
    store::reserve_space(run_.folder);
    if (setup_fault) {
      log.fault(*setup_fault);
      log.ended(Outcome::kFailed, setup_fault->detail);
      can_restart_ = false;
    } else {
      if (run_.allocation.batch && run_.config.count("resources.spare_nodes") > 0)
        start_backups(run_, launcher_.env());
      if (has_children()) helpers_ = ProcessTree::scan().descendants(getpid());
      attempt(log);
    }
    while (true) {
      const auto status = settle(log);
      if (!has_decided_ && !run_.is_in_place()) return end_moved_run(log);
      if (status) return *status;
      auto next = patiently([&] {
        return store::AttemptLog::claim(run_.folder, history_, run_.allocation, progress_of(run_));
      });
      if (!next) return kExitFailed;
      log = std::move(*next);
      attempt(log);
    }
  }

 private:
  // The attempt's file is still open, so this reaches the run wherever its folder is now.
  int end_moved_run(store::AttemptLog& log) const {
    const Fault fault = store::folder_moved(run_.folder);
    note("{}", fault.detail);
    log.fault(fault);
    log.ended(Outcome::kFailed, fault.detail);
    log.decided({.reason = fault.detail});
    return kExitFailed;
  }

  // Slurm may bring back a job whose run is over.
  std::optional<int> refuse_to_start() {
    if (store::request_for(history_.requests, launch_, run_.allocation.job_id)) return kExitInterrupted;
    const store::Attempt* last = history_.current_attempt();
    if (last == nullptr || !last->batch || !last->supervised || last->job_id != run_.allocation.job_id)
      return std::nullopt;
    if (const auto state = last->final_state()) {
      note("{} is {} already; `run resume` takes it up again", run_.folder.label(), name_of(*state));
      return status_of(*state);
    }
    if (last->verdict) return std::nullopt;
    const int number = last->number;
    record_vanished(run_.folder, *last);
    history_ = store::read_history(run_.folder);
    const auto verdict = spent_budget(history_, rules_, progress_of(run_));
    if (!verdict) return std::nullopt;
    store::AttemptLog log = store::AttemptLog::reopen_rescue(run_.folder, number);
    end_run(run_, log, *verdict);
    return status_of(verdict->state);
  }

  void attempt(store::AttemptLog& log) {
    if (run_.allocation.job_id)
      note("attempt {} of {} begins in job {}", log.number(), run_.folder.label(), run_.job().id);
    known_ = {};
    lookout_.set_seconds_used(history_.seconds_used());
    if (is_resumable(history_, rules_)) on_resumable();
    Watch watch(run_, signals_, lookout_, log, launcher_.listener(), launcher_.address(),
                {[this] {
                   known_.uses_client = true;
                   if (rules_.resumable != false) on_resumable();
                 },
                 [&] { send_back_early(log); }});
    try {
      record_end(log, watch.run(launcher_.command_for(log.number())));
    } catch (const Error& error) {
      log.fault(diagnose::explain(
          {.cause = cause::kSetup, .host = host_name(), .detail = error.what(), .hint = error.hint()}, ""));
      log.ended(Outcome::kFailed, error.what());
    }
  }

  void record_end(store::AttemptLog& log, const Step& step) {
    const Exit workers = step.status() ? Exit{.status = step.status().value_or(0)} : step.exit();
    const bool lost_coordinator = step.lead_has_called() && !step.status();
    Outcome outcome =
        outcome_of(lost_coordinator ? Exit{.status = kExitFailed} : workers, lookout_.reason().has_value());
    const std::string detail = (run_.allocation.job_id ? "srun " : "the worker ") + step.exit().describe();
    kill_descendants_except(helpers_);
    known_.outcome = outcome;
    known_.began = step.has_begun();
    if (!refresh_history(log)) return;
    const store::Attempt& attempt = history_.attempts.back();
    const std::string first = attempt.fault.value_or(Fault{.cause = cause::kInterrupted}).cause;
    if (step.was_abandoned() || !attempt.lost.empty() || first == cause::kArrival)
      launcher_.overlap_old_steps();
    has_kept_folders_ |= first != cause::kInterrupted;
    if (outcome != Outcome::kCompleted && attempt.first_cause() == nullptr) {
      log.fault(known_.fault.emplace(step.fault().value_or(launcher_.explain_silence(detail))));
      // When one worker fails early, srun interrupts the others, and may exit as they do.
      if (!lookout_.reason()) known_.outcome = outcome = Outcome::kFailed;
    }
    log.ended(outcome, detail);
  }

  void on_resumable() {
    lookout_.set_resumable();
    const bool ours_to_allow = !rules_.resumable && !plan::has_own_option(run_.config, "no-requeue");
    if (!run_.allocation.batch || !ours_to_allow || run_.allocation.life > 0 ||
        std::exchange(allowed_requeue_, true))
      return;
    try {
      slurm::Controller(run_.env, -1, StopMonitor::kBrief).update(run_.job(), "Requeue=1");
    } catch (const Error& error) {
      warn("cannot allow Slurm to requeue the job, so a follow-up job would have to stand in: {}",
           error.what());
    }
  }

  // False if the run has passed into other hands, after which nothing more may be written.
  bool refresh_history(const store::AttemptLog& log) {
    if (!run_.is_in_place()) return false;
    history_ = patiently([&] { return store::read_history(run_.folder); });
    if (history_.next_attempt() != log.number() + 1 || history_.launch_number() != launch_ ||
        is_file(store::event_file(run_.folder, "rescue", log.number())))
      return false;
    store::Attempt& attempt = history_.attempts.back();
    attempt.began |= known_.began;
    attempt.uses_client |= known_.uses_client;
    if (!attempt.outcome) attempt.outcome = known_.outcome;
    if (!attempt.fault) attempt.fault = known_.fault;
    return true;
  }

  // Slurm is ending the job, and will kill us if the ranks take long to save.
  void send_back_early(store::AttemptLog& log) {
    const auto& job = lookout_.signs().job;
    if (sent_back_ || !job || lookout_.signs().is_requeued() || !refresh_history(log)) return;
    try {
      const Decision decision = judge_now(log);
      if (decision.verdict.action != Action::kRequeue) return;
      requeue_run(run_, log, *job, decision);
      sent_back_ = true;
    } catch (const Error& error) {
      warn("{}", error.what());
    }
  }

  // Decides what follows the attempt, and sees to it. Returns the status to exit with, or nothing for a
  // restart.
  std::optional<int> settle(store::AttemptLog& log) {
    bool has_paused = false;
    for (Duration pause = 1s;; pause = std::min<Duration>(2 * pause, 30s)) {
      take_signals(Duration::zero());
      if (!refresh_history(log)) return kExitFailed;
      const bool completed = history_.attempts.back().outcome == Outcome::kCompleted;
      if (sent_back_ && !completed) return kExitInterrupted;
      // Without the controller there is no new step, and no telling whether this node is the one that is cut
      // off.
      const bool answered = completed || lookout_.look(20s);
      if (!refresh_history(log)) return kExitFailed;
      try {
        if (answered || lookout_.is_told_to_end()) {
          const Decision decision = judge_now(log);
          if (decision.verdict.action != Action::kRestart) return leave(log, decision);
          if (!std::exchange(has_paused, true)) announce_restart(log, decision);
          if (decision.delay == Duration::zero() || std::exchange(waited_for_, log.number()) == log.number())
            return std::nullopt;
          take_signals(decision.delay);  // and then look again
          continue;
        }
      } catch (const Error& error) {
        if (lookout_.is_told_to_end()) throw;
        warn("{}", error.what());
      }
      take_signals(pause);
    }
  }

  Decision judge_now(store::AttemptLog& log) {
    store::Attempt& attempt = history_.attempts.back();
    auto reason = attempt.outcome == Outcome::kCompleted ? std::nullopt : lookout_.reason();
    if (reason && (!attempt.stop || attempt.stop->cause != reason->cause)) {
      log.stopping(*reason);
      reason->time = attempt.stop ? attempt.stop->time : epoch_seconds();
      attempt.stop = reason;
    }
    return judge(run_, history_, lookout_.signs().job, can_restart_);
  }

  void announce_restart(store::AttemptLog& log, const Decision& decision) {
    log.decided(decision.verdict);
    note("{}{}", decision.verdict.reason,
         decision.delay > Duration::zero() ? ", in " + format_duration(decision.delay) : "");
    launcher_.use_nodes(decision.nodes);
  }

  int leave(store::AttemptLog& log, const Decision& decision) {
    has_decided_ = true;
    const auto& job = lookout_.signs().job;
    if (std::exchange(has_kept_folders_, false) && is_resumable(history_, rules_))
      tidy_nodes(log, decision.lost);
    if (decision.verdict.action == Action::kRequeue && job) {
      requeue_run(run_, log, *job, decision);
      return kExitInterrupted;
    }
    end_run(run_, log, decision.verdict);
    try {
      if (lookout_.signs().is_requeued()) slurm::Controller(run_.env).cancel(run_.job());
    } catch (const Error& error) {
      warn("{}", error.what());
    }
    return status_of(decision.verdict.state);
  }

  void tidy_nodes(const store::AttemptLog& log, const Strings& lost) const {
    const auto& job = lookout_.signs().job;
    if (run_.allocation.job_id && (!job || !job->is_running())) return;
    Strings nodes = job ? layout::expand_hosts(job->nodes) : Strings();
    std::erase_if(nodes, [&](const std::string& host) { return has(lost, host); });
    launcher_.tidy(log.number(), nodes);
  }

  // Returns early if a signal comes.
  void take_signals(Duration wait) {
    const auto until = Clock::now() + wait;
    while (const auto signal =
               signals_.next(std::max(Duration::zero(), std::chrono::ceil<Duration>(until - Clock::now())))) {
      if (*signal != SIGCHLD) return lookout_.take_signal(*signal);
    }
  }

  const Context& run_;
  Signals signals_ = Signals::for_parent();
  Rules rules_;
  Launcher launcher_;
  store::History history_;
  int launch_;
  StopMonitor lookout_;

  std::vector<ProcessInfo> helpers_;  // the deputies' srun, and what setup.job has left running
  store::Attempt known_;              // of the latest attempt, in case the disk has not taken its events

  int waited_for_ = -1;  // the attempt whose back-off is over
  bool can_restart_ = true;

  bool has_kept_folders_ = false;
  bool allowed_requeue_ = false;
  bool sent_back_ = false;
  bool has_decided_ = false;  // that the run ends, or leaves this allocation
};

}  // namespace

store::Allocation allocation_of(const std::optional<std::string>& job_id, bool batch, const Env& env) {
  if (!job_id) return {};
  return {job_id, lookup(env, "SLURM_CLUSTER_NAME").value_or(""), batch,
          static_cast<int>(parse_count(lookup(env, "SLURM_RESTART_COUNT").value_or("")).value_or(0)),
          lookup(env, "SLURMD_NODENAME").value_or(host_name())};
}

store::AttemptLog begin_attempt(const store::RunFolder& folder, const store::Allocation& allocation,
                                const Env& env, const std::optional<store::CheckpointProgress>& progress) {
  const store::History history = store::read_history(folder);
  if (const auto blocker =
          runs::attempt_blocker(history, allocation.job_id, runs::real_probes(folder, env))) {
    throw Error(folder.label() + " is in use: " + blocker->who, blocker->hint);
  }
  auto attempt = store::AttemptLog::claim(folder, history, allocation, progress);
  if (!attempt) throw Error(folder.label() + " is in use: another attempt has just begun");
  return std::move(*attempt);
}

Outcome outcome_of(const Exit& workers, bool told_to_end) {
  if (workers.ok()) return Outcome::kCompleted;
  return told_to_end || workers.status == kExitInterrupted ? Outcome::kInterrupted : Outcome::kFailed;
}

int supervise(const Context& run, const Strings& command) {
  return Supervisor(run, command).run(std::nullopt);
}

int supervise_failure(const Context& run, const Fault& fault) { return Supervisor(run, {}).run(fault); }

}  // namespace run::supervisor
