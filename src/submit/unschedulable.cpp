// Warns right after a submit if Slurm has accepted a job that it can never start, or that gets too few CPUs.

#include <unistd.h>

#include <future>

#include "base/error.hpp"
#include "base/log.hpp"
#include "slurm/controller.hpp"
#include "slurm/reasons.hpp"
#include "submit/enqueue.hpp"
#include "submit/fit.hpp"

namespace run::submit {
namespace {

using Partitions = std::shared_future<std::vector<slurm::Partition>>;

// If the partitions are `likely` to be needed, they are fetched in the background at once. Otherwise they are
// fetched on first use.
Partitions ask_for_partitions(const slurm::Controller& controller, const std::string& cluster, bool likely) {
  return std::async(likely ? std::launch::async : std::launch::deferred, [controller, cluster] {
    try {
      return controller.partitions(cluster);
    } catch (const Error&) {
      return std::vector<slurm::Partition>();
    }
  });
}

// Just after a submit, Slurm gives the same reason for all of a partition's limits, and newer versions give
// no reason for the time limit. So this compares the config with the partition to find the exact cause.
std::optional<slurm::Explanation> why_unschedulable(const std::string& reason, const config::Config& config,
                                                    const Partitions& partitions, const Env& env) {
  const slurm::Explanation said = slurm::explain_reason(reason);
  const bool undecided = reason == "None" && config.has("resources.time");
  if ((said.is_unschedulable || undecided) && !partitions.get().empty()) {
    for (const Finding& finding : check_fit(config, partition_of(config, env), partitions.get())) {
      if (finding.severity == Severity::kProblem && (said.is_unschedulable || finding.check == "time"))
        return slurm::Explanation{finding.detail, finding.remedy};
    }
  }
  return said.is_unschedulable ? std::optional(said) : std::nullopt;
}

void warn_of_cpus(const config::Config& config, const Partitions& partitions, const Env& env) {
  for (const Finding& finding : check_fit(config, partition_of(config, env), partitions.get())) {
    if (finding.check == "CPUs" && finding.severity == Severity::kWarning)
      warn("{}\n  hint: {}", finding.detail, finding.remedy);
  }
}

}  // namespace

void warn_if_unschedulable(const std::vector<ReadyRun>& runs, const std::vector<Submission>& submissions,
                           const Env& env, const Signals& signals) {
  const slurm::Job job = submissions.front().answer.job.value_or(slurm::Job{});
  const slurm::Controller controller(env, signals.fd(), std::chrono::seconds(2));
  const config::Config& config = runs.front().config;
  const Partitions partitions = ask_for_partitions(
      controller, job.cluster, /*likely=*/config.has("resources.time") || leaves_cpus_to_slurm(config));
  slurm::Queue queue;
  try {
    const slurm::Job first{submissions.front().job_ids.front(), job.cluster};
    queue = submissions.size() == 1 ? slurm::Queue{{first.id, controller.state(first)}}
                                    : controller.queue({getuid()}, job.cluster);
  } catch (const Error&) {
    return;  // `run status` will show the reason later
  }
  if (leaves_cpus_to_slurm(config)) warn_of_cpus(config, partitions, env);
  for (const Submission& submission : submissions) {
    if (!submission.answer.job) continue;
    const slurm::JobState& state = queue[submission.job_ids.front()];
    if (state.name != "PENDING") continue;
    const auto reason =
        why_unschedulable(state.reason, runs[submission.runs.front()].config, partitions, env);
    if (!reason) continue;
    warn("job {0} can never start as it is: {1}{2}\n  hint: `run cancel {0}`, and {3}",
         submission.answer.job->id, reason->words, state.reason == "None" ? "" : " (" + state.reason + ")",
         reason->remedy);
  }
}

}  // namespace run::submit
