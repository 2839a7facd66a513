#include "cli/enqueue.hpp"

#include <unistd.h>

#include <future>

#include "advise/fit.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/new_run.hpp"
#include "plan/array.hpp"
#include "plan/script.hpp"
#include "slurm/controller.hpp"
#include "slurm/reasons.hpp"
#include "supervise/gate.hpp"

namespace run::cli {
namespace {

slurm::Answer ask_slurm(const fs::path& script, const config::Config& config, const Strings& after_jobs,
                        const Env& env, const Signals& signals) {
  const Strings options = plan::names_of(plan::plan_job(config, {}).sbatch);
  slurm::Answer answer = slurm::submit(script, slurm::submission_env(env, options), signals.fd(),
                                       supervise::dependency_option(config, after_jobs));
  if (answer.job || answer.refused) return answer;
  try {
    if (const auto id = slurm::job_running(slurm::Controller(env, signals.fd()).queue({getuid()}), script))
      answer.job = {*id};
  } catch (const Error&) {
    answer.job.reset();  // it stays unclear
  }
  return answer;
}

void record_answer(std::vector<Ready>& runs, const Submission& submission) {
  const slurm::Answer& answer = submission.answer;
  for (size_t i = 0; i < submission.runs.size(); ++i) {
    store::LaunchLog& log = runs[submission.runs[i]].log;
    if (answer.job) {
      log.submitted(submission.job_ids[i], answer.job->cluster);
    } else if (answer.refused) {
      log.refused(answer.message);
    } else {
      log.unclear(answer.message);
    }
  }
}

int64_t array_limit(const config::Config& config, const Env& env, const Signals& signals) {
  try {
    const std::string cluster = plan::own_option(config, "clusters").value_or("");
    return slurm::read_array_limit(
        slurm::Controller(env, signals.fd(), std::chrono::seconds(20)).settings(cluster));
  } catch (const Error&) {
    return slurm::read_array_limit("");  // sbatch will say what is wrong
  }
}

// Returns its script.
fs::path write_array(const plan::Array& array, const std::vector<plan::Point>& points,
                     std::vector<Ready>& runs, const store::Sweep& sweep) {
  const fs::path dir = store::make_array_dir(sweep);
  fs::path script = dir / "array.sbatch";
  replace_file(script, plan::render_array(array, points, dir));
  for (const plan::Array::Task& task : array.tasks) {
    fs::create_directory_symlink(runs[task.point].folder.dir.lexically_relative(dir),
                                 dir / std::to_string(task.id));
    runs[task.point].log.in_array(script, task.id);
  }
  return script;
}

std::vector<Submission> enqueue_sweep(Launching& launching, const store::Sweep& sweep, const Env& env,
                                      const Signals& signals) {
  std::vector<Ready>& runs = launching.runs;
  std::vector<plan::Point> points;
  points.reserve(runs.size());
  for (const Ready& run : runs) {
    points.push_back({store::number_after(store::kRunPrefix, run.folder.dir.filename().native()).value_or(0),
                      job_for(run.config, run.folder, store::read_info(run.folder))});
  }
  const int64_t limit = array_limit(runs.front().config, env, signals);  // with 0, each point is a plain job
  std::vector<Submission> submissions;
  for (const plan::Array& array : plan::plan_arrays(
           points, std::max<int64_t>(limit, 1), runs.front().config.find<int64_t>("slurm.max_parallel"))) {
    Submission submission;
    for (const plan::Array::Task& task : array.tasks) submission.runs.push_back(task.point);
    if (submissions.empty() || submissions.back().answer.job) {
      const Ready& first = runs[submission.runs.front()];
      Strings after = launching.earlier.jobs;
      for (const size_t earlier : array.after)
        after.push_back(submissions[earlier].answer.job.value_or(slurm::Job{}).id);
      try {
        const fs::path script = limit > 0 ? write_array(array, points, runs, sweep) : first.folder.script();
        submission.answer = ask_slurm(script, first.config, after, env, signals);
      } catch (const std::exception& error) {
        if (submissions.empty()) throw;
        submission.answer = {.refused = true,
                             .message = error.what()};  // the earlier arrays need their folders
      }
    } else {
      submission.answer = {.refused = true, .message = submissions.back().answer.message};
    }
    if (const auto& job = submission.answer.job) {
      for (const plan::Array::Task& task : array.tasks)
        submission.job_ids.push_back(limit > 0 ? fmt::format("{}_{}", job->id, task.id) : job->id);
    }
    record_answer(runs, submissions.emplace_back(std::move(submission)));
  }
  return submissions;
}

using Partitions = std::shared_future<std::vector<slurm::Partition>>;

// Asked beside the caller's own question if it is likely to be needed, and else only when it is.
Partitions ask_for_partitions(const slurm::Controller& controller, const std::string& cluster, bool likely) {
  return std::async(likely ? std::launch::async : std::launch::deferred, [controller, cluster] {
    try {
      return controller.partitions(cluster);
    } catch (const Error&) {
      return std::vector<slurm::Partition>();
    }
  });
}

// At first, Slurm gives one reason for all of a partition's limits, and later versions none for its time
// limit.
std::optional<slurm::Explanation> why_hopeless(const std::string& reason, const config::Config& config,
                                               const Partitions& partitions, const Env& env) {
  const slurm::Explanation said = slurm::explain_reason(reason);
  const bool undecided = reason == "None" && config.has("resources.time");
  if ((said.hopeless || undecided) && !partitions.get().empty()) {
    for (const advise::Finding& finding :
         advise::check_fit(config, advise::partition_of(config, env), partitions.get())) {
      if (finding.severity == advise::Severity::kProblem && (said.hopeless || finding.check == "time"))
        return slurm::Explanation{finding.detail, finding.remedy};
    }
  }
  return said.hopeless ? std::optional(said) : std::nullopt;
}

}  // namespace

std::vector<Submission> enqueue(Launching& launching, const Env& env, const Signals& signals) {
  for (Ready& run : launching.runs) {
    if (!launching.earlier.dirs.empty()) run.log.waiting(launching.earlier.dirs);
  }
  if (launching.sweep) return enqueue_sweep(launching, *launching.sweep, env, signals);
  const Ready& run = launching.runs.front();
  Submission submission{
      .runs = {0},
      .answer = ask_slurm(run.folder.script(), run.config, launching.earlier.jobs, env, signals)};
  if (submission.answer.job) submission.job_ids = {submission.answer.job->id};
  record_answer(launching.runs, submission);
  return {submission};
}

void warn_if_hopeless(const std::vector<Ready>& runs, const std::vector<Submission>& submissions,
                      const Env& env, const Signals& signals) {
  const slurm::Job job = submissions.front().answer.job.value_or(slurm::Job{});
  const slurm::Controller controller(env, signals.fd(), std::chrono::seconds(2));
  const Partitions partitions =
      ask_for_partitions(controller, job.cluster, /*likely=*/runs.front().config.has("resources.time"));
  slurm::Queue queue;
  try {
    const slurm::Job first{submissions.front().job_ids.front(), job.cluster};
    queue = submissions.size() == 1 ? slurm::Queue{{first.id, controller.state(first)}}
                                    : controller.queue({getuid()}, job.cluster);
  } catch (const Error&) {
    return;  // `run status` will tell
  }
  for (const Submission& submission : submissions) {
    if (!submission.answer.job) continue;
    const slurm::JobState& state = queue[submission.job_ids.front()];
    if (state.name != "PENDING") continue;
    const auto reason = why_hopeless(state.reason, runs[submission.runs.front()].config, partitions, env);
    if (!reason) continue;
    warn("job {0} can never start as it is: {1}{2}\n  hint: `run cancel {0}`, and {3}",
         submission.answer.job->id, reason->words, state.reason == "None" ? "" : " (" + state.reason + ")",
         reason->remedy);
  }
}

std::string future_arrays(const std::vector<config::Config>& points, bool gated) {
  const config::Config& first = points.front();
  const store::Sweep sweep{fs::path(first.text("run.root")) / first.text("run.name") / "sweep_N"};
  std::vector<plan::Point> planned;
  planned.reserve(points.size());
  for (const config::Config& config : points)
    planned.push_back({std::ssize(planned), future_job(config, sweep.point(std::ssize(planned)))});
  std::string text;
  size_t number = 0;
  for (const plan::Array& array :
       plan::plan_arrays(planned, slurm::read_array_limit(""), first.find<int64_t>("slurm.max_parallel")))
    text += plan::render_array(array, planned, sweep.dir / "arrays" / std::to_string(number++)) + "\n";
  planned.front().job.gated = gated;
  const std::string script =
      "run_0/job.sbatch, for one:\n\n" + std::string(trim(plan::render_script(planned.front().job)));
  for (const std::string& line : split(script, '\n')) text += line.empty() ? "#\n" : "# " + line + "\n";
  return text;
}

}  // namespace run::cli
