#include "submit/enqueue.hpp"

#include "base/parallel.hpp"
#include "runs/job_identity.hpp"
#include "slurm/controller.hpp"
#include "submit/avoid_nodes.hpp"
#include "submit/new_run.hpp"
#include "supervisor/dependencies.hpp"
#include "supervisor/real_job_access.hpp"

namespace run::submit {

Env sbatch_env_for(const config::Config& config, const Env& env) {
  return slurm::submission_env(env, plan::names_of(plan::plan_job(config, {}).sbatch));
}

slurm::Answer submit_script(const fs::path& script, std::vector<ReadyRun>& runs,
                            const std::vector<size_t>& members, const Strings& after_jobs, const Env& env,
                            const Signals& signals) {
  const ReadyRun& first = runs[members.front()];
  const config::Config& config = first.config;
  const Env sbatch_env = sbatch_env_for(config, env);
  auto [avoided, options] = avoid_bad_nodes(config, first.folder.script(), sbatch_env);
  for (const size_t member : avoided.empty() ? std::vector<size_t>() : members)
    runs[member].log.avoiding(avoided);
  std::ranges::move(supervisor::dependency_option(config, after_jobs), std::back_inserter(options));
  slurm::Answer answer = slurm::submit(script, sbatch_env, signals.fd(), options);
  if (!answer.job && !answer.refused)
    answer.job = runs::find_submitted_job(slurm::Controller(env, signals.fd()), script,
                                          store::read_info(first.folder).run_id);
  return answer;
}

void record_answers(std::vector<ReadyRun>& runs, const Submission& submission) {
  for_each_index(submission.runs.size(), [&](size_t i) {
    slurm::Answer own = submission.answer;
    if (own.job) own.job->id = submission.job_ids[i];
    supervisor::record_answer(runs[submission.runs[i]].log, own);
  });
}

std::vector<Submission> enqueue(LaunchRequest& request, const Env& env, const Signals& signals) {
  for (ReadyRun& run : request.runs) {
    if (!request.dependencies.dirs.empty()) run.log.waiting(request.dependencies.dirs);
  }
  if (request.sweep) return enqueue_sweep(request, *request.sweep, env, signals);
  const ReadyRun& run = request.runs.front();
  Submission submission{.runs = {0},
                        .answer = submit_script(run.folder.script(), request.runs, {0},
                                                request.dependencies.jobs, env, signals)};
  if (submission.answer.job) submission.job_ids = {submission.answer.job->id};
  record_answers(request.runs, submission);
  return {submission};
}

}  // namespace run::submit
