// Submits the points of a sweep as job arrays, and within the user's limit on queued jobs.

#include <fmt/format.h>

#include <numeric>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "plan/array.hpp"
#include "slurm/controller.hpp"
#include "store/programs.hpp"
#include "submit/enqueue.hpp"
#include "submit/new_run.hpp"

namespace run::submit {
namespace {

int64_t array_limit(const config::Config& config, const Env& env, const Signals& signals) {
  try {
    const std::string cluster = plan::own_option(config, "clusters").value_or("");
    return slurm::read_array_limit(slurm::Controller(env, signals.fd()).settings(cluster));
  } catch (const Error&) {
    return slurm::read_array_limit("");  // assume Slurm's default; sbatch will report the real problem
  }
}

int64_t count_tasks(const std::vector<plan::Array>& arrays) {
  int64_t tasks = 0;
  for (const plan::Array& array : arrays) tasks += std::ssize(array.tasks);
  return tasks;
}

class SweepSubmitter {
 public:
  SweepSubmitter(LaunchRequest& request, const store::Sweep& sweep, const Env& env, const Signals& signals)
      : request_(request),
        sweep_(sweep),
        env_(env),
        signals_(signals),
        limits_{array_limit(request.runs.front().config, env, signals),
                request.runs.front().config.find<int64_t>("slurm.max_parallel"), sweep.pack} {}

  std::vector<Submission> submit_all() {
    std::vector<size_t> all(request_.runs.size());
    std::iota(all.begin(), all.end(), size_t{0});
    plan_for(all);
    // With several arrays, the first could take all the room, so it is not enough to wait for a refusal.
    if (arrays_.size() > 1) fit_into_queue();
    if (const auto left = submit_arrays(/*may_plan_again=*/true)) {
      plan_for(*left);
      fit_into_queue();
      submit_arrays(/*may_plan_again=*/false);
    }
    return std::move(submissions_);
  }

 private:
  void plan_for(std::vector<size_t> runs) {
    runs_ = std::move(runs);
    points_.resize(runs_.size());
    for_each_index(runs_.size(), [&](size_t index) {
      const ReadyRun& run = request_.runs[runs_[index]];
      points_[index] = {
          store::number_after(store::kRunPrefix, run.folder.dir.filename().native()).value_or(0),
          job_for(run.config, run.folder, store::read_info(run.folder))};
    });
    limits_.jobs.reset();
    arrays_ = plan::plan_arrays(points_, limits_);
  }

  void fit_into_queue() {
    const int64_t wanted = std::min(count_tasks(arrays_), limits_.size);
    if (wanted <= 1) return;
    const ReadyRun& first = request_.runs[runs_.front()];
    const int64_t room =
        slurm::room_in_queue(first.folder.script(), sbatch_env_for(first.config, env_), wanted);
    if (room == 0 || room == wanted) return;
    // Some room is left for follow-up jobs, evaluations and the user's other work.
    limits_.jobs = room > 2 ? room - std::max<int64_t>(1, room / 10) : room;
    arrays_ = plan::plan_arrays(points_, limits_);
    note("Slurm would queue only {} more of your jobs, so {} share {}, and take turns in them", room,
         count_of(std::ssize(points_), "point"), count_of(count_tasks(arrays_), "job"));
  }

  // Returns the runs that are left, if Slurm's limit has refused them and they may be planned again.
  std::optional<std::vector<size_t>> submit_arrays(bool may_plan_again) {
    const size_t first = submissions_.size();
    for (size_t index = 0; index < arrays_.size(); ++index) {
      const plan::Array& array = arrays_[index];
      Submission submission{runs_of(array)};
      if (submissions_.empty() || submissions_.back().answer.job) {
        submission.answer = submit_array(array, submission.runs, jobs_before(array, first));
      } else {
        submission.answer = {.refused = true, .message = submissions_.back().answer.message};
      }
      if (may_plan_again && slurm::is_over_submit_limit(submission.answer)) return runs_from(index);
      if (const auto& job = submission.answer.job) {
        for (const plan::Array::Task& task : array.tasks) {
          submission.job_ids.insert(submission.job_ids.end(), task.points.size(),
                                    limits_.size > 0 ? fmt::format("{}_{}", job->id, task.id) : job->id);
        }
      }
      record_answers(request_.runs, submissions_.emplace_back(std::move(submission)));
    }
    return std::nullopt;
  }

  std::vector<size_t> runs_of(const plan::Array& array) const {
    std::vector<size_t> runs;
    for (const plan::Array::Task& task : array.tasks) {
      for (const size_t point : task.points) runs.push_back(runs_[point]);
    }
    return runs;
  }

  std::vector<size_t> runs_from(size_t first_array) const {
    std::vector<size_t> runs;
    for (size_t index = first_array; index < arrays_.size(); ++index)
      std::ranges::copy(runs_of(arrays_[index]), std::back_inserter(runs));
    std::ranges::sort(runs);
    return runs;
  }

  // `first` is the number of submissions that came before this plan.
  Strings jobs_before(const plan::Array& array, size_t first) const {
    Strings jobs = request_.dependencies.jobs;
    const auto add = [&](size_t index) {
      jobs.push_back(submissions_[index].answer.job.value_or(slurm::Job{}).id);
    };
    for (size_t index = 0; limits_.max_parallel && index < first; ++index) add(index);
    for (const size_t earlier : array.after) add(first + earlier);
    return jobs;
  }

  slurm::Answer submit_array(const plan::Array& array, const std::vector<size_t>& runs,
                             const Strings& after) {
    try {
      const fs::path script = limits_.size > 0 || array.is_shared
                                  ? write_array(array)
                                  : request_.runs[runs.front()].folder.script();
      return submit_script(script, request_.runs, runs, after, env_, signals_);
    } catch (const std::exception& error) {
      if (submissions_.empty()) throw;
      // Throwing would remove the folders that the arrays already submitted need.
      return {.refused = true, .message = error.what()};
    }
  }

  // Returns the path of the array's script.
  fs::path write_array(const plan::Array& array) {
    const fs::path dir = create_numbered_dir(sweep_.arrays());
    fs::path script = dir / store::kArrayScript;
    replace_file(script, plan::render_array(array, points_, dir));
    const size_t first = array.tasks.front().points.front();
    if (array.is_shared) store::share_program({dir}, request_.runs[runs_[first]].folder, "run");
    std::vector<std::pair<size_t, int64_t>> runs_and_tasks;
    for (const plan::Array::Task& task : array.tasks) {
      const store::RunFolder place{dir / std::to_string(task.id)};
      if (array.is_shared) {
        for (const fs::path& one : {place.dir, place.logs()}) create_dir(one);
      } else {
        create_link(request_.runs[runs_[task.points.front()]].folder.dir.lexically_relative(dir), place.dir);
      }
      for (const size_t point : task.points) runs_and_tasks.emplace_back(runs_[point], task.id);
    }
    for_each_index(runs_and_tasks.size(), [&](size_t index) {
      const auto [run, task] = runs_and_tasks[index];
      request_.runs[run].log.in_array(script, task, points_[first].job.run_id, array.is_shared);
    });
    return script;
  }

  LaunchRequest& request_;
  const store::Sweep& sweep_;
  const Env& env_;
  const Signals& signals_;
  plan::ArrayLimits limits_;
  std::vector<size_t> runs_;  // for each of `points_`, its index in the request
  std::vector<plan::Point> points_;
  std::vector<plan::Array> arrays_;
  std::vector<Submission> submissions_;
};

}  // namespace

std::vector<Submission> enqueue_sweep(LaunchRequest& request, const store::Sweep& sweep, const Env& env,
                                      const Signals& signals) {
  return SweepSubmitter(request, sweep, env, signals).submit_all();
}

}  // namespace run::submit
