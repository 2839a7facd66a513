// Telling at once that Slurm has taken a job which it can never start.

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

}  // namespace

void warn_if_unschedulable(const std::vector<Ready>& runs, const std::vector<Submission>& submissions,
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
    const auto reason =
        why_unschedulable(state.reason, runs[submission.runs.front()].config, partitions, env);
    if (!reason) continue;
    warn("job {0} can never start as it is: {1}{2}\n  hint: `run cancel {0}`, and {3}",
         submission.answer.job->id, reason->words, state.reason == "None" ? "" : " (" + state.reason + ")",
         reason->remedy);
  }
}

}  // namespace run::submit
