#include "runs/wait_for_end.hpp"

#include <algorithm>
#include <map>

#include "store/identity.hpp"

namespace run::runs {

namespace {

using namespace std::chrono_literals;

// How long another node's writes may take to show on a shared file system.
constexpr Duration kFileSystemLag = 90s;

// A command that waits for a run, or stops it, must not continue with another run that has taken its path.
void check_same_run(const store::RunFolder& folder, std::map<fs::path, std::string>& run_ids) {
  if (const auto known = run_ids.find(folder.dir); known != run_ids.end())
    return store::check_holds_run(folder, known->second);
  if (const auto run_id = store::find_run_id(folder)) run_ids.emplace(folder.dir, *run_id);
}

}  // namespace

std::optional<Runs> await_end(const std::vector<store::RunFolder>& folders, const Env& env,
                              const Signals& signals, const Observer& observer) {
  const QueryOptions options{env, signals.fd(), observer.on_tick ? Duration(5s) : slurm::kControllerTimeout};
  const auto start = Clock::now();
  auto next_query = start;
  auto next_reading = start;
  std::map<fs::path, Clock::time_point> vanished_at;
  std::vector<store::RunFolder> open = folders;
  std::map<fs::path, std::string> run_ids;
  Runs ended;
  while (true) {
    const auto now = Clock::now();
    const auto waited = std::chrono::ceil<Duration>(now - start);
    // The longer the wait has lasted, and the more runs there are, the less often we read their events and
    // ask Slurm.
    if (now >= next_reading) {
      const bool asks = now >= next_query;
      Runs runs = read_runs(std::exchange(open, {}));
      for (const Run& run : runs) check_same_run(run.folder, run_ids);
      if (asks) check_runs(runs, options);
      Runs living;
      for (Run& run : runs) {
        if (!asks) run.status = recorded_end(run.history).value_or(Status{});
        const Status& status = run.status;
        const bool lagging =
            status.vanished && status.batch && status.in_slurm.name == "COMPLETED" &&
            now - vanished_at.try_emplace(run.folder.dir, now).first->second < kFileSystemLag;
        if (!status.has_ended() || lagging) open.push_back(run.folder);
        if (!lagging) (status.has_ended() ? ended : living).push_back(std::move(run));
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

}  // namespace run::runs
