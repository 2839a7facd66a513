#include "supervisor/dependencies.hpp"

#include <fmt/format.h>

#include <map>
#include <set>
#include <thread>

#include "base/back_off.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "metrics/readers.hpp"
#include "plan/job.hpp"
#include "store/evaluations.hpp"
#include "store/sweep.hpp"
#include "supervisor/real_job_access.hpp"

namespace run::supervisor {
namespace {

Wait check_earlier_runs(const Context& run, const Strings& dirs) {
  std::vector<store::RunFolder> folders;
  for (const std::string& dir : dirs) {
    folders.push_back({dir});
    if (!is_dir(folders.back().events())) return {.obstacle = dir + " is gone"};
  }
  constexpr Duration kLongestPause = std::chrono::minutes(10);  // the nodes are idle meanwhile
  for (int failures = 1;; ++failures) {
    const Duration pause = back_off(failures, Duration::max());
    Wait wait = wait_for(
        runs::query_status(with_ranking_evaluations(folders), {run.env, -1, slurm::kControllerTimeout}));
    if (!wait.elsewhere.empty()) wait.obstacle = wait.elsewhere + " has been resumed outside the queue";
    if (!wait.check_error.empty() && pause > kLongestPause)
      wait.obstacle = "the runs in --after cannot be checked: " + wait.check_error;
    if (wait.check_error.empty() || !wait.obstacle.empty()) return wait;
    warn("{}; trying again in {}", wait.check_error, format_duration(pause));
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

Wait wait_for(const std::vector<runs::Run>& earlier) {
  Wait wait;
  std::map<std::string, std::set<std::string>> by_array;
  for (const auto& [folder, history, status] : earlier) {
    // A job exits 0 only if its runs have completed or were pruned, and the events may be slow to show here.
    if (store::is_success(status.state) || (status.batch && status.in_slurm.name == "COMPLETED")) continue;
    if (status.has_ended()) {
      wait.obstacle = fmt::format("{} is {}", folder.label(), name_of(status.state));
    } else if (!status.batch) {
      wait.elsewhere = folder.label();
    } else if (status.job) {
      by_array[split(status.job->id, '_').front()].insert(status.job->id);
    }
    if (status.batch && !status.job && !status.has_ended())
      wait.check_error = folder.label() + " has no job yet";
    if (!status.check_error.empty()) wait.check_error = status.check_error;
  }
  for (const auto& [array, jobs] : by_array) wait.jobs.push_back(jobs.size() == 1 ? *jobs.begin() : array);
  return wait;
}

std::vector<store::RunFolder> with_ranking_evaluations(std::vector<store::RunFolder> earlier) {
  for (const store::RunFolder& run : std::vector(earlier)) {
    const auto last = run.is_point() ? store::newest_evaluation(run) : std::nullopt;
    if (!last || is_file(last->results()) || !is_dir(last->run_link())) continue;
    const std::string metric = store::read_sweep(run.dir.parent_path()).metric;
    if (!metric.empty() && !has(metrics::logged_names(run), metric))
      earlier.push_back({fs::read_symlink(last->run_link())});
  }
  return earlier;
}

Strings dependency_option(const config::Config& config, const Strings& jobs) {
  if (jobs.empty()) return {};
  const auto own = plan::own_option(config, "dependency");
  return {"--dependency=afterany:" + join(jobs, ":") + (own ? "," + *own : "")};
}

int check_dependencies(const Context& run) {
  RealJobAccess access(run);
  const store::History history = access.history();
  const store::Launch* launch = history.current_launch();
  if (launch == nullptr || launch->after.empty() || history.current_attempt() != nullptr) return 0;
  if (store::request_for(history.requests, launch->number, run.allocation.job_id)) return kExitInterrupted;
  Wait wait = check_earlier_runs(run, launch->after);
  if (wait.obstacle.empty() && wait.jobs.empty()) return 0;
  if (wait.obstacle.empty()) {
    note("the runs in --after continue as job {}", join(wait.jobs, ", "));
    wait.jobs.push_back(access.job().id);
    constexpr int kRetries = 8;  // with back-off, about four minutes in all
    const auto refusal = with_retries(kRetries, /*give_up=*/false, [&] {
      return access.submit_again({"--dependency=afterany:" + join(wait.jobs, ":")}, launch->after).refusal;
    });
    if (!refusal) return kExitInterrupted;
    wait.obstacle = "Slurm refused a new job that would wait for the runs in --after: " + *refusal;
  }
  return cancel_before_start(run, wait.obstacle, "resume that run, and then this one");
}

int cancel_before_start(const Context& run, const std::string& obstacle, const std::string& hint) {
  RealJobAccess access(run);
  const Fault fault{
      .cause = cause::kDependency, .detail = "it was not started, since " + obstacle, .hint = hint};
  access.begin_attempt();
  access.record(store::event::fault(fault));
  access.record(store::event::ended(store::Outcome::kFailed, fault.detail));
  access.end_run({.state = store::State::kCancelled, .reason = fault.detail});
  return kExitInterrupted;
}

}  // namespace run::supervisor
