#include "supervisor/shared_job_driver.hpp"

#include "base/back_off.hpp"
#include "base/log.hpp"
#include "base/process_tree.hpp"
#include "base/signals.hpp"
#include "layout/layout.hpp"
#include "plan/slot.hpp"
#include "runs/stop.hpp"
#include "store/sweep.hpp"
#include "supervisor/point_processes.hpp"
#include "supervisor/real_job_access.hpp"
#include "supervisor/shared_job.hpp"

namespace run::supervisor {
namespace {

class RealPoints final : public PointsAccess {
 public:
  RealPoints(const fs::path& array_dir, const std::vector<int64_t>& numbers, size_t side_by_side, Env env)
      : script(array_dir / store::kArrayScript),
        job_id_(layout::job_id(env).value_or("")),
        side_by_side_(static_cast<int>(side_by_side)),
        env_(std::move(env)) {
    const store::Sweep sweep{array_dir.parent_path().parent_path()};
    for (const int64_t number : numbers) folders.push_back(sweep.point(number));
    env_[plan::kSharedJobVariable] = job_id_;
  }

  std::optional<store::History> history_of(size_t point) override {
    store::History history = store::read_history(folders.at(point));
    const store::Launch* launch = history.current_launch();
    // The job may start before sbatch has returned its id.
    const bool is_ours =
        launch != nullptr && launch->array_script == script && launch->job_id.value_or(job_id_) == job_id_;
    return is_ours ? std::optional(std::move(history)) : std::nullopt;
  }

  bool start(size_t point, size_t slot) override try {
    const store::RunFolder& folder = folders.at(point);
    env_[plan::Slot::kVariable] = plan::Slot{static_cast<int>(slot), side_by_side_}.value();
    processes.start(point, folder, {"bash", folder.script()}, env_);
    note("started {}", folder.label());
    return true;
  } catch (const Error& error) {
    warn("cannot start {}: {}", folders.at(point).label(), error.what());
    return false;
  }

  void signal(size_t point, int signal) override { processes.signal(point, signal); }

  std::vector<size_t> unfinished() {
    std::vector<size_t> points;
    for (size_t point = 0; point < folders.size(); ++point) {
      if (const auto history = history_of(point); history && is_unfinished(*history)) points.push_back(point);
    }
    return points;
  }

  const fs::path script;
  std::vector<store::RunFolder> folders;
  PointProcesses processes;

 private:
  std::string job_id_;
  int side_by_side_;
  Env env_;
};

// All points of a job ask Slurm for the same, so any of them can stand for the job.
class SharedJobAccess final : public RealJobAccess {
 public:
  SharedJobAccess(const Context& any_point, RealPoints& points) : RealJobAccess(any_point), points_(points) {}

  void end_run(const store::Verdict& verdict) override { warn("{}", verdict.reason); }

 private:
  FollowUp submit_again(const Strings& options, const Strings& after) override;

  RealPoints& points_;
};

FollowUp SharedJobAccess::submit_again(const Strings& options, const Strings& /*after*/) {
  std::vector<store::LaunchLog> logs;
  Strings all_options = options;
  std::string task;
  for (const size_t point : points_.unfinished()) {
    const store::RunFolder& folder = points_.folders[point];
    const store::History history = store::read_history(folder);
    auto log = store::LaunchLog::claim(folder, history.next_launch(), /*local=*/false, {}, /*follows=*/true);
    if (!log) continue;  // someone has resumed it
    const store::Launch& launch = *history.current_launch();
    if (history.current_attempt() == nullptr && !launch.after.empty()) log->waiting(launch.after);
    log->in_array(points_.script, launch.array_task, launch.array_id, /*shares_job=*/true);
    logs.push_back(std::move(*log));
    task = std::to_string(launch.array_task);
  }
  if (logs.empty()) return {};
  const bool is_in_array = contains(job().id, "_");
  if (is_in_array) all_options.push_back("--array=" + task);
  slurm::Answer answer = slurm::submit(points_.script, sbatch_env(), -1, all_options);
  // Trying again may give the points a second job, which then finds none of them its own.
  const bool may_work_later = !answer.job && (!answer.refused || slurm::is_unreachable(answer));
  answer.refused = !answer.job;
  if (answer.job && is_in_array) answer.job->id += "_" + task;
  for (store::LaunchLog& log : logs) record_answer(log, answer);
  if (may_work_later) throw Error(answer.message);
  return answer.job ? FollowUp{answer.job} : FollowUp{.refusal = answer.message};
}

}  // namespace

int run_shared_job(const fs::path& array_dir, const std::vector<int64_t>& numbers, size_t side_by_side,
                   const Env& env) {
  const Signals signals = Signals::for_parent({runs::kLookForRequests});
  const Signals endings = Signals::endings();
  const DescendantKiller killer;
  RealPoints points(array_dir, numbers, side_by_side, env);
  const std::vector<size_t> unfinished = points.unfinished();
  if (unfinished.empty()) return kExitInterrupted;
  const Context context =
      read_context(points.folders[unfinished.front()].dir, std::nullopt, /*local=*/false, env);
  SharedJobAccess access(context, points);
  access.set_cancel_fd(endings.fd());  // so that a busy controller does not keep a signal from the points
  SharedJob job(access, points, numbers.size(), side_by_side, Rules::of(context.config, context.folder));
  for (int failures = 0;;) {
    try {
      if (const auto status = job.advance()) return *status;
      failures = 0;
    } catch (const Error& error) {
      if (++failures == 1) warn("{}", error.what());
    }
    const Duration wait = failures > 0 ? back_off(failures, std::chrono::seconds(30)) : std::chrono::hours(1);
    for (auto signal = signals.next(wait); signal; signal = signals.next()) {
      if (*signal != SIGCHLD) job.on_signal(*signal);
    }
    for (const size_t point : points.processes.reap_exited()) job.on_exit(point);
  }
}

}  // namespace run::supervisor
