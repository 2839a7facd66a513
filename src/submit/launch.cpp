#include "submit/launch.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/log.hpp"
#include "plan/rank.hpp"
#include "plan/script.hpp"
#include "store/run_info.hpp"
#include "submit/enqueue.hpp"
#include "submit/foreground.hpp"
#include "supervisor/dependencies.hpp"
#include "view/ending.hpp"
#include "view/waiting.hpp"

namespace run::submit {
namespace {

store::Target target_of(const LaunchRequest& request) {
  store::Target target{.sweep = request.sweep};
  for (const ReadyRun& run : request.runs) target.runs.push_back(run.folder);
  return target;
}

// Makes the launch final, and prints the run folders. `jobs` has an entry for each run.
void commit(const LaunchRequest& request, const std::vector<std::optional<std::string>>& jobs,
            const std::set<size_t>& refused, const Env& env) {
  request.committed(refused);
  const store::RunFolder& first = request.runs.front().folder;
  if (store::number_after(store::kRunPrefix, first.dir.filename().native()))
    store::remember_root(first.root(), env);
  std::string lines;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const std::string dir = request.runs[i].folder.dir;
    lines += (request.options.json ? to_line({{"run_dir", dir}, {"job_id", or_null(jobs[i])}}) : dir) + "\n";
  }
  write_stdout(lines);
}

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

// A sweep's points run one after another.
int launch_in_foreground(LaunchRequest& request, const Env& env) {
  const auto job = request.options.here ? layout::job_id(env) : std::nullopt;
  for (ReadyRun& run : request.runs) {
    if (request.sweep) run.log.in_line();
    if (job) run.log.submitted(*job, "");
  }
  commit(request, {request.runs.size(), job}, {}, env);
  const int64_t nodes = request.runs.front().config.integer("resources.nodes");
  if (!job && nodes > 1) note("--local runs the ranks of one node, not of {}", nodes);
  int status = 0;
  for (const ReadyRun& run : request.runs) {
    // Skip a point that the user has resumed in the meantime.
    if (store::read_history(run.folder).launch_number() != run.log.number()) continue;
    if (status == kExitInterrupted) {
      store::record_request(run.folder, {.launch = run.log.number(), .job_id = job});
      continue;
    }
    if (request.sweep) note("starting {}", run.folder.label());
    const Strings command =
        job ? Strings{"bash", run.folder.script()}
            : plan::local_command(run.config, run.folder.dir, store::read_info(run.folder).run_id);
    status = run_in_foreground(run.folder, command, job ? allocation_env(env) : env);
  }
  if (!request.sweep) return status;
  const int whole =
      view::report_sweep_ending(*request.sweep, runs::query_status(target_of(request).runs, {env}));
  return status == kExitInterrupted ? status : whole;
}

Error refusal(const slurm::Answer& answer, const std::string& what, const std::string& hint) {
  return Error(fmt::format("Slurm {} {}:\n  {}", slurm::is_unreachable(answer) ? "did not get" : "refused",
                           what, replace_all(answer.message, "\n", "\n  ")),
               slurm::is_unreachable(answer)
                   ? "this machine does not reach a Slurm controller; try again, or add --local to run here"
                   : hint);
}

// Reports the result of the submissions, and returns whether Slurm accepted them all.
bool report_submissions(const std::vector<Submission>& submissions, const store::Target& target,
                        bool is_new) {
  Strings ids;
  int64_t left = 0;
  for (const Submission& submission : submissions) {
    if (submission.answer.job) {
      ids.push_back(submission.answer.job->id);
      if (!submission.answer.message.empty()) write_stderr(printable(submission.answer.message) + "\n");
    } else {
      left += std::ssize(submission.runs);
    }
  }
  if (!ids.empty() && !target.sweep)
    note("submitted {} as job {}; its output goes to {}", target.label(), ids.front(),
         target.runs.front().rank_log(0).string());
  if (!ids.empty() && target.sweep) {
    note("submitted {} of {} as job {}; `run status {}` ranks them",
         count_of(std::ssize(target.runs) - left, "point"), target.label(), join(ids, ", "),
         shell_quote(target.label()));
  }
  if (left == 0) return true;
  const slurm::Answer& answer = submissions[ids.size()].answer;
  const std::string again = target.sweep && !is_new
                                ? "the same command"
                                : fmt::format("`run resume {}{}`", shell_quote(target.dir().string()),
                                              target.sweep ? " --failed" : "");
  report(answer.refused
             ? refusal(answer, "the other " + count_of(left, "point"),
                       again + " submits them, once Slurm has room")
             : Error("it is unclear whether Slurm took the job, so its folder stays:\n  " + answer.message,
                     "when Slurm answers again, " + again + " submits it unless it is in the queue"));
  return false;
}

}  // namespace

std::optional<Dependencies> find_dependencies(const LaunchOptions& options, const Env& env) {
  if (options.after.empty()) return Dependencies{};
  const std::vector<store::Target> targets = store::find_targets(options.after, env);
  const std::vector<store::RunFolder> folders = store::runs_of(targets);
  const supervisor::Wait wait =
      supervisor::wait_for(runs::query_status(folders, {env, -1, slurm::kControllerTimeout}));
  if (!wait.obstacle.empty())
    throw UsageError(
        "--after would wait for ever: " + wait.obstacle,
        "resume that run first, or leave --after out; `run resume --force` ignores an earlier --after");
  if (options.in_foreground()) {
    const auto ended =
        runs::await_end(folders, env, Signals::endings(), {view::ProgressNotes(targets.front())});
    if (!ended) return std::nullopt;
    const std::string obstacle = supervisor::wait_for(*ended).obstacle;
    if (!obstacle.empty()) throw Error("nothing was started, since " + obstacle);
    return Dependencies{};
  }
  if (!wait.elsewhere.empty()) {
    throw UsageError(wait.elsewhere + " has no job of its own for Slurm to wait for",
                     "run wait " + shell_quote(wait.elsewhere) + " && run submit ...");
  }
  if (!wait.check_error.empty())
    throw Error("cannot tell what to wait for: " + wait.check_error, "try again");
  if (wait.jobs.empty()) return Dependencies{};
  Dependencies dependencies{.jobs = wait.jobs};
  for (const store::RunFolder& folder : folders) dependencies.dirs.push_back(folder.dir);
  return dependencies;
}

int launch(LaunchRequest& request, const Env& env, const Signals& signals) {
  const LaunchOptions& options = request.options;
  const Env clean = plan::without_outer_rank(env, !options.in_foreground());
  if (options.in_foreground()) return launch_in_foreground(request, clean);

  const store::Target target = target_of(request);
  std::optional<view::LogReader> logs;
  if (options.follow) {
    logs.emplace(target, view::LogChoice{.lines = 0}, [](std::string_view text) {
      write_stderr(text);
      return true;
    });
  }
  const std::vector<Submission> submissions = enqueue(request, clean, signals);
  if (submissions.front().answer.refused) {
    throw refusal(
        submissions.front().answer, "the job",
        "change [resources] or [slurm] in the config; `run doctor` checks them against the cluster");
  }
  std::vector<std::optional<std::string>> jobs(request.runs.size());
  std::set<size_t> refused;
  for (const Submission& submission : submissions) {
    if (submission.answer.refused) refused.insert(submission.runs.begin(), submission.runs.end());
    for (size_t i = 0; i < submission.job_ids.size(); ++i) jobs[submission.runs[i]] = submission.job_ids[i];
  }
  commit(request, jobs, refused, env);
  if (!report_submissions(submissions, target, request.runs.front().log.number() == 0))
    return signals.next() ? kExitInterrupted : kExitFailed;
  warn_if_unschedulable(request.runs, submissions, clean, signals);
  return options.waits() ? view::wait_for_target(target, env, signals, logs ? &*logs : nullptr) : 0;
}

}  // namespace run::submit
