#include "cli/wait.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/ending.hpp"
#include "slurm/controller.hpp"

namespace run::cli {
namespace {

using namespace std::chrono_literals;

// How long another node's writes may take to show on a shared file system.
constexpr Duration kFileSystemLag = 90s;

// Asks the controller about one job, and says when the answer changes.
class JobWatch {
 public:
  JobWatch(slurm::Job job, const Env& env, int cancel_fd)
      : job_(std::move(job)), controller_(env, cancel_fd) {}

  // The job's last state, once it has ended.
  std::optional<slurm::JobState> poll() {
    try {
      slurm::JobState state = controller_.state(job_);
      if (!state.is_alive()) return state;
      if (state.name == "PENDING" && std::exchange(has_run_, false))
        note("Slurm has requeued job {}: it was preempted, or lost a node", job_.id);
      has_run_ |= state.name == "RUNNING";
      const bool has_reason = state.name == "PENDING" && state.reason != "None";
      say(fmt::format("job {} is {}{}", job_.id, lower(state.name),
                      has_reason ? " (" + state.reason + ")" : ""));
    } catch (const Error& error) {
      say(fmt::format("still waiting, though Slurm does not answer: {}", error.what()));
    }
    return std::nullopt;
  }

 private:
  void say(const std::string& news) {
    if (std::exchange(said_, news) != news) note("{}", news);
  }

  slurm::Job job_;
  slurm::Controller controller_;
  std::string said_;
  bool has_run_ = false;
};

std::optional<store::Outcome> outcome_in(const store::RunFolder& folder, const slurm::Job& job) {
  const store::History history = store::read_history(folder);
  const store::Attempt* attempt = history.current_attempt();
  return attempt != nullptr && attempt->job_id == job.id ? attempt->outcome : std::nullopt;
}

}  // namespace

int wait_for_job(const store::RunFolder& folder, const slurm::Job& job, const Env& env,
                 const Signals& signals) {
  JobWatch watch(job, env, signals.fd());
  const auto start = Clock::now();
  auto next_query = start + 1s;
  std::optional<slurm::JobState> ended;
  while (true) {
    const auto outcome = outcome_in(folder, job);
    // An interrupted job may be requeued, so only Slurm can say that it is over.
    if (outcome && *outcome != store::Outcome::kInterrupted) break;
    const auto now = Clock::now();
    const auto waited = std::chrono::ceil<Duration>(now - start);
    if (ended && (ended->name != "COMPLETED" || now >= next_query)) break;
    // The longer the job has taken, the less often we ask.
    if (!ended && now >= next_query) {
      ended = watch.poll();
      next_query = Clock::now() + (ended ? kFileSystemLag : std::clamp<Duration>(waited / 4, 1s, 60s));
    }
    if (signals.next(std::clamp<Duration>(waited / 20, 20ms, 2s))) {
      note("no longer waiting; job {0} goes on, and `scancel {0}` ends it", job.id);
      return kExitInterrupted;
    }
  }
  const bool known = ended && !ended->name.empty();
  return report_ending(
      folder,
      known ? fmt::format("job {} ended as {}", job.id, ended->name) : fmt::format("job {} is gone", job.id),
      std::nullopt);
}

}  // namespace run::cli
