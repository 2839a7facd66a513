// simulator FAULTS [FIRST_SEED]: simulates one run after another, each from the next seed, until they have
// met so many faults. It exits 1 at the first run that breaks an invariant. simulator --replay SEED: prints
// all that happens in that run.

#include <fcntl.h>
#include <unistd.h>

#include <map>

#include "base/log.hpp"
#include "drivers.hpp"
#include "faults.hpp"
#include "supervisor/shared_job.hpp"

namespace run::simulator {
namespace {

constexpr int kFaultsPerRun = 12;
constexpr Duration kLongestIdleTime = 6min;  // the time-outs and the back-off of a few attempts in a row
constexpr Duration kTimeToFinish = 30min;

class Trial {
 public:
  Trial(uint64_t seed, bool is_tracing) : world_(seed, is_tracing) {}

  // Returns the faults that the run has met. Throws a Violation.
  const std::vector<const char*>& run() {
    world_.slurm->submit(/*follows=*/false);
    plan_fault();
    while (!has_ended()) {
      world_.run_next();
      if (world_.now() >= fault_at_ || world_.events() >= fault_at_event_) strike();
      check_progress();
    }
    check_end();
    return met_;
  }

 private:
  bool has_ended() const { return world_.slurm->has_ended() && !world_.is_being_stopped; }

  // A fault that is planned by a count of events tends to fall into the recovery from the one before.
  void plan_fault() {
    const int kind = world_.below(10);
    fault_at_event_ =
        kind < 3 ? world_.events() + 1 + world_.below(int64_t{30} * world_.scenario.nodes) : INT64_MAX;
    fault_at_ = world_.now() + (kind < 6 ? world_.between(0s, 15s) : world_.between(30s, 70s));
  }

  void strike() {
    if (world_.slurm->is_suspended) return plan_fault();
    if (std::ssize(met_) == kFaultsPerRun) {
      std::tie(fault_at_, fault_at_event_, calm_since_) = std::tuple(kNever, INT64_MAX, world_.now());
      world_.last_step = world_.furthest_step + 3;
      return world_.trace("the faults cease, and the program will end at step {}", world_.last_step);
    }
    int total = 0;
    for (const FaultKind& kind : fault_kinds()) total += kind.weight;
    int ticket = world_.below(total);
    const FaultKind& kind = *std::ranges::find_if(
        fault_kinds(), [&](const FaultKind& one) { return (ticket -= one.weight) < 0; });
    if (kind.strike(world_)) world_.trace("FAULT: {}", met_.emplace_back(kind.name));
    plan_fault();
  }

  void check_progress() const {
    const Slurm& slurm = *world_.slurm;
    if (calm_since_ != kNever && world_.now() - calm_since_ > kTimeToFinish)
      throw Violation("the run does not end");
    if (world_.now() - world_.busy_at < kLongestIdleTime || !slurm.is_running() || world_.active_faults > 0)
      return;
    // A documented limit: with spare nodes, only a backup supervisor requeues a job whose script is lost.
    if (slurm.has_lost_script()) return world_.slurm->time_out();
    throw Violation("the allocation sits idle");
  }

  void check_end() {
    if (world_.has_completed() && !world_.has_reached_last_step)
      throw Violation("the run has completed before its last step");
    for (const auto& [number, point] : world_.other_points) {
      if (supervisor::is_unfinished(point.history) && !world_.is_cancelled && !world_.has_met_known_limit)
        throw Violation(fmt::format("the shared job has ended without point {}", number));
    }
    if (world_.has_succeeded() || world_.is_cancelled || world_.scenario.program == ProgramKind::kPlain ||
        world_.has_met_known_limit)
      return;
    const auto attempts = world_.folder.history().attempts_since_resume();
    const auto time_limits = std::ranges::count_if(
        attempts, [](const store::Attempt& one) { return one.stop && one.stop->cause == cause::kTimeLimit; });
    const auto verdict = attempts.empty() ? std::nullopt : attempts.back().verdict;
    if (verdict && verdict->state == store::State::kFailed && time_limits >= 2)
      return;  // with no checkpoint in between
    throw Violation("the run has ended unfinished: " +
                    verdict.value_or(store::Verdict{.reason = "there is no verdict"}).reason);
  }

  World world_;
  std::vector<const char*> met_;
  Time fault_at_{};
  int64_t fault_at_event_ = 0;
  Time calm_since_ = kNever;
};

int simulate(int64_t faults, uint64_t first_seed) {
  dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);  // the real code prints its notes there
  std::map<std::string, int64_t> counts;
  int64_t total = 0;
  uint64_t seed = first_seed;
  for (; total < faults; ++seed) {
    try {
      Trial trial(seed, /*is_tracing=*/false);
      for (const char* name : trial.run()) {
        ++counts[name];
        ++total;
      }
    } catch (const std::exception& error) {
      fmt::print("seed {0} FAILED after {1} faults: {2}\nto see it: simulator --replay {0}\n", seed, total,
                 error.what());
      return 1;
    }
  }
  for (const auto& [name, count] : counts) fmt::print("{:8} {}\n", count, name);
  fmt::print("{} runs have survived {} faults\n", seed - first_seed, total);
  return 0;
}

int replay(uint64_t seed) try {
  dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  Trial(seed, /*is_tracing=*/true).run();
  return 0;
} catch (const std::exception& error) {
  fmt::print("FAILED: {}\n", error.what());
  return 1;
}

}  // namespace
}  // namespace run::simulator

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 2 && args[0] == "--replay") return run::simulator::replay(std::stoull(args[1]));
  return run::simulator::simulate(std::stoll(args.at(0)), args.size() > 1 ? std::stoull(args[1]) : 0);
} catch (const std::exception&) {
  run::write_stderr("usage: simulator FAULTS [FIRST_SEED], or simulator --replay SEED\n");
  return 2;
}
