#include "submit/launch.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "plan/rank.hpp"
#include "submit/enqueue.hpp"
#include "submit/launch_here.hpp"
#include "supervisor/dependencies.hpp"
#include "view/waiting.hpp"

namespace run::submit {
namespace {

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

store::Target LaunchRequest::target() const {
  store::Target whole{.sweep = sweep};
  for (const ReadyRun& run : runs) whole.runs.push_back(run.folder);
  return whole;
}

void commit_launch(const LaunchRequest& request, const std::vector<std::optional<std::string>>& jobs,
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
  if (!request.options.is_quiet) write_stdout(lines);
}

std::optional<Dependencies> find_dependencies(const LaunchOptions& options, const Env& env) {
  if (options.after.empty()) return Dependencies{};
  const std::vector<store::Target> targets = store::find_targets(options.after, env);
  const std::vector<store::RunFolder> folders = store::runs_of(targets);
  const supervisor::Wait wait = supervisor::wait_for(runs::query_status(
      supervisor::with_ranking_evaluations(folders), {env, -1, slurm::kControllerTimeout}));
  if (!wait.obstacle.empty())
    throw UsageError(
        "--after would wait for ever: " + wait.obstacle,
        "resume that run first, or leave --after out; `run resume --force` ignores an earlier --after");
  if (options.in_foreground()) {
    auto ended = runs::await_end(folders, env, Signals::endings(), {view::ProgressNotes(targets.front())});
    if (const auto all = supervisor::with_ranking_evaluations(folders); ended && all.size() > folders.size())
      ended = runs::await_end(all, env, Signals::endings(), {});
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
  if (options.in_foreground()) return launch_here(request, clean);

  const store::Target target = request.target();
  std::optional<view::LogReader> logs;
  if (options.follow) logs.emplace(target, view::LogChoice{.lines = 0}, view::to_stderr);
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
  commit_launch(request, jobs, refused, env);
  if (!report_submissions(submissions, target, request.runs.front().log.number() == 0))
    return signals.next() ? kExitInterrupted : kExitFailed;
  warn_if_unschedulable(request.runs, submissions, clean, signals);
  return options.waits() ? view::wait_for_target(target, env, signals, logs ? &*logs : nullptr) : 0;
}

}  // namespace run::submit
