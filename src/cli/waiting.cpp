#include "cli/waiting.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/ending.hpp"
#include "store/identity.hpp"
#include "view/listing.hpp"

namespace run::cli {
namespace {

using namespace std::chrono_literals;

// How long another node's writes may take to show on a shared file system.
constexpr Duration kFileSystemLag = 90s;

// Whoever waits for a run, or stops it, must not go on with another that has taken its path.
void check_same_run(const store::RunFolder& folder, std::map<fs::path, std::string>& run_ids) {
  if (const auto known = run_ids.find(folder.dir); known != run_ids.end())
    return store::check_holds_run(folder, known->second);
  if (const auto run_id = store::find_run_id(folder)) run_ids.emplace(folder.dir, *run_id);
}

}  // namespace

Narrator::Narrator(const store::Target& target) : is_sweep_(target.sweep.has_value()) {
  if (!is_sweep_) told_ = std::max(0, store::read_history(target.runs.front()).next_attempt() - 1);
}

void Narrator::operator()(const Sightings& runs) {
  std::string news = is_sweep_ ? "points that have yet to end: " + states_of(runs) : news_of(runs.front());
  for (const std::string& doubt : view::doubts_of(runs))
    news = "still waiting, though it cannot be checked on: " + doubt;
  if (std::exchange(said_, news) != news) note("{}", news);
}

std::string Narrator::news_of(const supervise::Sighting& run) {
  const auto& [folder, history, standing] = run;
  for (const store::Attempt& attempt : history.attempts_since_resume()) {
    const Fault* cause = attempt.first_cause();
    const bool goes_on = attempt.verdict || attempt.number + 1 < history.next_attempt();
    if (attempt.number < told_ || !goes_on || cause == nullptr) continue;
    told_ = attempt.number + 1;
    note("attempt {} ended: {}", attempt.number, cause->detail);
  }
  const std::string why = view::explain_state(run);
  return fmt::format("{} is {}{}", standing.job ? "job " + standing.job->id : "the run",
                     name_of(standing.state), why.empty() ? "" : ": " + why);
}

std::optional<Sightings> await_end(const std::vector<store::RunFolder>& folders, const Env& env,
                                   const Signals& signals, const Observer& observer) {
  const supervise::Asking asking{env, signals.fd(), observer.on_tick ? 5s : 60s};
  const auto start = Clock::now();
  auto next_query = start;
  auto next_reading = start;
  std::map<fs::path, Clock::time_point> vanished_at;
  std::vector<store::RunFolder> open = folders;
  std::map<fs::path, std::string> run_ids;
  Sightings ended;
  while (true) {
    const auto now = Clock::now();
    const auto waited = std::chrono::ceil<Duration>(now - start);
    // The longer the runs have taken, and the more there are, the less often we look and ask.
    if (now >= next_reading) {
      const bool asks = now >= next_query;
      Sightings runs = supervise::read_runs(std::exchange(open, {}));
      for (const supervise::Sighting& run : runs) check_same_run(run.folder, run_ids);
      if (asks) supervise::check_runs(runs, asking);
      Sightings living;
      for (supervise::Sighting& run : runs) {
        if (!asks) run.standing = supervise::recorded_end(run.history).value_or(supervise::Standing{});
        const supervise::Standing& standing = run.standing;
        const bool lagging =
            standing.vanished && standing.batch && standing.in_slurm.name == "COMPLETED" &&
            now - vanished_at.try_emplace(run.folder.dir, now).first->second < kFileSystemLag;
        if (!standing.has_ended() || lagging) open.push_back(run.folder);
        if (!lagging) (standing.has_ended() ? ended : living).push_back(std::move(run));
      }
      if (open.empty()) return ended;
      if (asks && !living.empty() && !Signals::ending_is_pending()) observer.on_answer(living);
      if (asks) next_query = Clock::now() + std::clamp<Duration>(waited / 4, 500ms, 60s);
      next_reading =
          Clock::now() + std::clamp<Duration>(waited / 20, 20ms, 2s) + (std::ssize(open) - 1) * 5ms;
    }
    if (observer.on_tick && !observer.on_tick()) return std::nullopt;
    const Duration pause =
        std::max(Duration::zero(), std::chrono::ceil<Duration>(next_reading - Clock::now()));
    if (signals.next(observer.on_tick ? std::min<Duration>(pause, 200ms) : pause)) return std::nullopt;
  }
}

std::string states_of(const Sightings& runs) {
  std::vector<store::State> states;
  for (const supervise::Sighting& run : runs) states.push_back(run.standing.state);
  return view::count_states(states);
}

int wait_for_target(const store::Target& target, const Env& env, const Signals& signals,
                    view::LogReader* logs) {
  Observer observer{Narrator(target)};
  if (logs != nullptr) observer.on_tick = [&] { return logs->catch_up(/*last=*/false); };
  const auto ended = await_end(target.runs, env, signals, observer);
  if (!ended) {
    note("no longer waiting; the {} goes on, and `run stop {}` or scancel ends it",
         target.sweep ? "sweep" : "run", shell_quote(target.label()));
    return kExitInterrupted;
  }
  if (logs != nullptr) logs->catch_up(/*last=*/true);
  if (target.sweep) return report_sweep_ending(*target.sweep, *ended);
  return report_ending(target.runs.front(), ended->front().standing.reason, std::nullopt);
}

Sightings look_at(const std::vector<store::RunFolder>& folders, const Env& env, store::Depth depth) {
  Sightings runs = supervise::read_runs(folders, depth, /*lenient=*/true);
  supervise::check_runs(runs, {env});
  for (const std::string& doubt : view::doubts_of(runs))
    warn("this is by the run's own events alone: {}", doubt);
  if (runs.empty() && !folders.empty()) throw Error("none of the runs can be read");
  return runs;
}

}  // namespace run::cli
