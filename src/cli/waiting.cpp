#include "cli/waiting.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/ending.hpp"

namespace run::cli {
namespace {

using namespace std::chrono_literals;

// How long another node's writes may take to show on a shared file system.
constexpr Duration kFileSystemLag = 90s;

// Says what has changed since it last heard of the run.
class Narrator {
 public:
  explicit Narrator(const store::History& history) : told_(std::max(0, history.next_attempt() - 1)) {}

  void operator()(const store::History& history, const supervise::Standing& standing) {
    for (const store::Attempt& attempt : history.campaign()) {
      const Fault* cause = attempt.first_cause();
      const bool goes_on = attempt.verdict || attempt.number + 1 < history.next_attempt();
      if (attempt.number < told_ || !goes_on || cause == nullptr) continue;
      told_ = attempt.number + 1;
      note("attempt {} ended: {}", attempt.number, printable(cause->detail));
    }
    std::string news =
        fmt::format("{} is {}{}", standing.job ? "job " + standing.job->id : "the run",
                    name_of(standing.state), standing.reason.empty() ? "" : " (" + standing.reason + ")");
    if (!standing.doubt.empty()) news = "still waiting, though it cannot be checked on: " + standing.doubt;
    if (std::exchange(said_, news) != news) note("{}", news);
  }

 private:
  int told_;
  std::string said_;
};

}  // namespace

std::optional<supervise::Standing> await_end(const store::RunFolder& folder, const Env& env,
                                             const Signals& signals, const Observer& observer) {
  const supervise::Probes probes = supervise::real_probes(folder, env, signals.fd());
  const auto start = Clock::now();
  auto next_query = start;
  std::optional<Clock::time_point> vanished_at;
  while (true) {
    store::History history = store::read_history(folder);
    if (auto ended = supervise::recorded_end(history)) return ended;
    const auto now = Clock::now();
    const auto waited = std::chrono::ceil<Duration>(now - start);
    // The longer the run has taken, the less often we ask.
    if (now >= next_query) {
      supervise::Standing standing = supervise::read_standing(folder, probes, history);
      if (standing.vanished && !vanished_at) vanished_at = now;
      const bool lagging = standing.job_state == "COMPLETED" && standing.batch &&
                           now - vanished_at.value_or(now) < kFileSystemLag;
      if (standing.has_ended() && !lagging) return standing;
      if (!standing.has_ended() && !Signals::ending_is_pending()) observer(history, standing);
      next_query = Clock::now() + std::clamp<Duration>(waited / 4, 500ms, 60s);
    }
    if (signals.next(std::clamp<Duration>(waited / 20, 20ms, 2s))) return std::nullopt;
  }
}

int wait_for_run(const store::RunFolder& folder, const Env& env, const Signals& signals) {
  const auto ended = await_end(folder, env, signals, Narrator(store::read_history(folder)));
  if (ended) return report_ending(folder, ended->reason, std::nullopt);
  note("no longer waiting; the run goes on, and `run stop {}` or scancel ends it",
       shell_quote(folder.label()));
  return kExitInterrupted;
}

}  // namespace run::cli
