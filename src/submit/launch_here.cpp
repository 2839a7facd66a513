#include "submit/launch_here.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "plan/script.hpp"
#include "plan/slot.hpp"
#include "store/run_info.hpp"
#include "submit/evaluate.hpp"
#include "submit/foreground.hpp"
#include "supervisor/point_processes.hpp"
#include "supervisor/requeue.hpp"
#include "view/ending.hpp"
#include "view/logs.hpp"

namespace run::submit {
namespace {

// Returns the environment for a job script that runs in the shell's allocation (--here). If the shell runs in
// a job step, that step's variables are removed so that the new job step does not inherit them.
Env allocation_env(Env env) {
  constexpr auto kJobStepPrefixes = std::to_array<std::string_view>(
      {"SLURM_STEP", "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_PTY_", "SLURM_DISTRIBUTION", "SLURM_NTASKS",
       "SLURM_NPROCS", "SLURM_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "PMI_", "PMIX_"});
  std::erase_if(env, [&](const auto& entry) {
    return std::ranges::any_of(kJobStepPrefixes,
                               [&](std::string_view prefix) { return entry.first.starts_with(prefix); });
  });
  env["SLURM_OVERLAP"] = "1";  // otherwise the new job step would wait for the shell's job step to end
  return env;
}

class Foreground {
 public:
  Foreground(const LaunchRequest& request, std::optional<std::string> job, const Env& env)
      : request_(request), job_(std::move(job)), env_(job_ ? allocation_env(env) : env) {}

  int one_after_another() {
    int status = 0;
    for (const ReadyRun& run : request_.runs) {
      if (!may_start(run)) continue;
      status = run_in_foreground(run.folder, command_for(run), env_);
      is_interrupted_ = status == kExitInterrupted;
    }
    return is_interrupted_ ? kExitInterrupted : status;
  }

  int side_by_side(size_t count) {
    const Signals signals = Signals::for_parent();
    const DescendantKiller killer;
    view::LogReader logs(request_.target(), view::LogChoice{.lines = 0}, view::to_stderr);
    supervisor::PointProcesses processes;
    std::vector<std::optional<size_t>> slots(count);
    for (size_t next = 0; next < request_.runs.size() || !processes.is_empty();) {
      const auto free = std::ranges::find(slots, std::optional<size_t>());
      if (next < request_.runs.size() && free != slots.end()) {
        const ReadyRun& run = request_.runs[next++];
        if (!may_start(run)) continue;
        *free = next - 1;
        processes.start(next - 1, run.folder, command_for(run), env_for(run, free - slots.begin(), count));
        continue;
      }
      const auto signal = signals.next(Duration(100));
      if (signal && *signal != SIGCHLD && !Signals::is_warning(*signal)) {
        is_interrupted_ = true;
        processes.signal_all(*signal);
      }
      for (const size_t point : processes.reap_exited()) {
        std::ranges::replace(slots, std::optional(point), std::optional<size_t>());
        if (is_interrupted_) record_early_stop(request_.runs[point].folder, "it was interrupted", env_);
      }
      logs.catch_up(/*last=*/false);
    }
    logs.catch_up(/*last=*/true);
    return is_interrupted_ ? kExitInterrupted : 0;
  }

 private:
  // A point that the user has resumed in the meantime is skipped, and after Ctrl-C the rest are stopped.
  bool may_start(const ReadyRun& run) const {
    if (store::read_history(run.folder).launch_number() != run.log.number()) return false;
    if (is_interrupted_) store::record_request(run.folder, {.launch = run.log.number(), .job_id = job_});
    if (!is_interrupted_ && request_.sweep) note("starting {}", run.folder.label());
    return !is_interrupted_;
  }

  Strings command_for(const ReadyRun& run) const {
    return job_ ? Strings{"bash", run.folder.script()}
                : plan::local_command(run.config, run.folder.dir, store::read_info(run.folder).run_id);
  }

  Env env_for(const ReadyRun& run, ptrdiff_t slot, size_t count) const {
    const Strings nodes = supervisor::hosts_in(job_ ? lookup(env_, "SLURM_JOB_NODELIST").value_or("") : "");
    Env env = env_;
    env[plan::Slot::kVariable] = plan::Slot::among(static_cast<int>(slot), static_cast<int>(count), nodes,
                                                   static_cast<size_t>(run.config.count("resources.nodes")))
                                     .value();
    return env;
  }

  const LaunchRequest& request_;
  std::optional<std::string> job_;
  Env env_;
  bool is_interrupted_ = false;
};

// An evaluation that fails has said so, and does not change how the training has ended.
int evaluate_here(const LaunchRequest& request, const Env& env) {
  const LaunchOptions options{.local = request.options.local, .here = request.options.here, .is_quiet = true};
  for (const ReadyRun& run : request.runs) {
    try {
      if (run.config.has("evaluate.config") &&
          evaluate_run(run.folder, /*with_newest=*/false, options, {{}, env}) == kExitInterrupted)
        return kExitInterrupted;
    } catch (const Error& error) {
      warn("{} is not evaluated: {}", run.folder.label(), error.what());
    }
  }
  return 0;
}

}  // namespace

int launch_here(LaunchRequest& request, const Env& env) {
  const auto job = request.options.here ? layout::job_id(env) : std::nullopt;
  for (ReadyRun& run : request.runs) {
    if (request.sweep) run.log.in_line();
    if (job) run.log.submitted(*job, "");
  }
  commit_launch(request, {request.runs.size(), job}, {}, env);
  const config::Config& first = request.runs.front().config;
  if (const int64_t nodes = first.integer("resources.nodes"); !job && nodes > 1)
    note("--local runs the ranks of one node, not of {}", nodes);
  const auto pack = static_cast<size_t>(request.sweep ? request.sweep->pack : 1);
  const size_t at_once =
      std::min(first.find<size_t>("slurm.max_parallel").value_or(pack), request.runs.size());
  Foreground foreground(request, job, env);
  const int status = at_once > 1 ? foreground.side_by_side(at_once) : foreground.one_after_another();
  const bool is_interrupted = status == kExitInterrupted || evaluate_here(request, env) == kExitInterrupted;
  const int whole = request.sweep ? view::report_sweep_ending(
                                        *request.sweep, runs::query_status(request.target().runs, {env}))
                                  : status;
  return is_interrupted ? kExitInterrupted : whole;
}

}  // namespace run::submit
