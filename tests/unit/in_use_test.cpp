#include "runs/in_use.hpp"
#include "supervisor/machine.hpp"
#include "support.hpp"

namespace run::runs {
namespace {

using store::Attempt;
using store::History;
using store::Launch;
using supervisor::outcome_of;
using enum store::Outcome;

// A world in which process 1 and job 1 live, process 2 and job 2 have ended, and no one knows about 3.
Probes world(const std::optional<slurm::Job>& with_our_script = std::nullopt) {
  const auto lives = [](int id) {
    if (id == 3) throw Error("no answer");
    return id == 1;
  };
  return {
      [=](const store::Process& process) { return lives(process.pid); },
      [=](const slurm::Job& job) { return slurm::JobState{lives(std::stoi(job.id)) ? "RUNNING" : "FAILED"}; },
      [=] { return with_our_script; }};
}

std::string verdict(const std::optional<Blocker>& blocker) {
  if (!blocker) return "free";
  return blocker->certain ? "busy" : "unknown";
}

Launch local(int pid) { return {.local = true, .process = {.pid = pid}}; }
Launch submitted(const char* job) { return {.answered = true, .job_id = job}; }

TEST(InUse, OfALaunch) {
  const std::vector<std::tuple<const char*, History, const char*>> cases{
      {"never launched", {}, "free"},
      {"starting here", {{local(1)}}, "busy"},
      {"killed while starting", {{local(2)}}, "free"},
      {"running here", {{local(2)}, {Attempt{.process = {.pid = 1}}}}, "busy"},
      {"killed here", {{local(2)}, {Attempt{.process = {.pid = 2}}}}, "free"},
      {"running elsewhere", {{local(3)}, {Attempt{.process = {.pid = 3}}}}, "unknown"},
      {"ended elsewhere", {{local(3)}, {Attempt{.process = {.pid = 3}, .outcome = kInterrupted}}}, "free"},
      {"queued", {{submitted("1")}}, "busy"},
      {"cancelled in the queue", {{submitted("2")}}, "free"},
      {"controller down", {{submitted("3")}}, "unknown"},
      {"running", {{submitted("1")}, {Attempt{.job_id = "1", .batch = true}}}, "busy"},
      {"completing",
       {{submitted("1")}, {Attempt{.job_id = "1", .batch = true, .outcome = kCompleted}}},
       "free"},
      {"requeued",
       {{submitted("1")}, {Attempt{.job_id = "1", .batch = true, .outcome = kInterrupted}}},
       "busy"},
      {"ended in an allocation that lives on", {{}, {Attempt{.process = {.pid = 2}, .job_id = "1"}}}, "free"},
      {"running in an allocation", {{}, {Attempt{.process = {.pid = 1}, .job_id = "1"}}}, "busy"},
      {"between two attempts",
       {{submitted("1")}, {Attempt{.job_id = "1", .batch = true, .supervised = true, .outcome = kFailed}}},
       "busy"},
      {"node lost", {{submitted("2")}, {Attempt{.job_id = "2", .batch = true}}}, "free"},
      {"submitted by hand", {{submitted("2")}, {Attempt{.job_id = "1", .batch = true}}}, "busy"},
      {"queued behind one by hand",
       {{submitted("1")}, {Attempt{.job_id = "2", .batch = true, .outcome = kFailed}}},
       "busy"},
      {"a refused resume hides nothing",
       {{submitted("1"), Launch{.number = 1, .answered = true, .refused = true}}},
       "busy"}};
  for (const auto& [name, history, expected] : cases)
    EXPECT_EQ(verdict(launch_blocker(history, world())), expected) << name;
}

TEST(InUse, AnUnclearSubmissionIsLookedUp) {
  const History unclear{{Launch{.answered = true}}};
  EXPECT_EQ(verdict(launch_blocker(unclear, world())), "free");
  EXPECT_EQ(verdict(launch_blocker(unclear, world(slurm::Job{"1"}))), "busy");
}

TEST(InUse, AJobMayFollowItselfButNoOtherThatLives) {
  const History running{{submitted("1")}, {Attempt{.job_id = "1", .batch = true}}};
  EXPECT_EQ(verdict(attempt_blocker(running, "1", world())), "free");
  EXPECT_EQ(verdict(attempt_blocker(running, "9", world())), "busy");
  EXPECT_EQ(verdict(attempt_blocker(running, std::nullopt, world())), "busy");
}

// Both supervisors have waited for the file system, and may go on in either order.
TEST(InUse, TheLaterAllocationOfARequeuedJobGetsTheRun) {
  const auto begin = [](const store::RunFolder& folder, const History& seen, int life) {
    return begin_attempt(folder, seen, {.job_id = "1", .batch = true, .life = life}, {}).number();
  };
  const TempDir one;
  const store::RunFolder earlier_first{one.path()};
  EXPECT_EQ(begin(earlier_first, {}, 1), 0);
  EXPECT_EQ(begin(earlier_first, {}, 2), 1);

  const TempDir other;
  const store::RunFolder later_first{other.path()};
  EXPECT_EQ(begin(later_first, {}, 2), 0);
  for (const History& seen : {History{}, store::read_history(later_first)})
    EXPECT_THAT(error_of<Error>([&] { begin(later_first, seen, 1); }), testing::HasSubstr("was requeued"));
  EXPECT_EQ(store::read_history(later_first).attempts.size(), 1);
}

TEST(Outcome, FollowsTheWorkers) {
  EXPECT_EQ(outcome_of({}, true), kCompleted);
  EXPECT_EQ(outcome_of({.status = 1}, false), kFailed);
  EXPECT_EQ(outcome_of({.signal = SIGKILL}, false), kFailed);
  EXPECT_EQ(outcome_of({.status = 1}, true), kInterrupted);
  EXPECT_EQ(outcome_of({.status = 130}, false), kInterrupted);
}

}  // namespace
}  // namespace run::runs
