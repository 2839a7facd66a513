// Single decisions of the three state machines. tests/simulator has them work together.

#include "base/process.hpp"
#include "coordinator/machine.hpp"
#include "diagnose/faults.hpp"
#include "diagnose/srun_output.hpp"
#include "supervisor/machine.hpp"
#include "support.hpp"
#include "worker/machine.hpp"

namespace run::machines_test {
namespace {

using namespace std::chrono_literals;

constexpr plan::Timing kTiming{
    .arrival = 60s, .heartbeat = 10s, .stop = 90s, .limits = {.hang = 10min}, .storage = 1h};

// Drives a machine by hand, and keeps all its effects.
template <typename Machine>
struct Driven {
  Machine machine;
  Time now{};
  std::vector<typename Machine::Effect> effects;

  void give(const Machine::Event& event) {
    std::ranges::move(machine.handle(now, event), std::back_inserter(effects));
  }

  void wait(Duration time, const std::function<void()>& on_tick = [] {}) {
    for (const Time until = now + time;
         (now = std::max(now, std::min(until, machine.next_wake()))) < until;) {
      on_tick();
      give(Tick{});
    }
  }

  template <typename Effect>
  std::vector<Effect> all() const {
    std::vector<Effect> found;
    for (const auto& effect : effects) {
      if (const auto* one = std::get_if<Effect>(&effect)) found.push_back(*one);
    }
    return found;
  }

  template <typename Effect, typename Message>
  int64_t sent() const {
    return std::ranges::count_if(
        all<Effect>(), [](const Effect& one) { return std::holds_alternative<Message>(one.message); });
  }
};

// A coordinator on host a, with a worker on each host, whose ranks have started.
struct RunningCoordinator : Driven<coordinator::Machine> {
  explicit RunningCoordinator(const Strings& hosts)
      : Driven{coordinator::Machine({{.hosts = hosts,
                                      .tasks_per_node = std::vector(hosts.size(), 1),
                                      .world_size = static_cast<int>(hosts.size())},
                                     "a",
                                     kTiming,
                                     {},
                                     {},
                                     false,
                                     false,
                                     false,
                                     "/run"},
                                    0)} {
    for (size_t id = 0; id < hosts.size(); ++id)
      from(id, protocol::Arrive{static_cast<int>(id), static_cast<int>(id), hosts[id]});
    give(coordinator::Prepared{});
    for (size_t id = 0; id < hosts.size(); ++id) from(id, protocol::Ready{});
  }

  void from(size_t id, protocol::Message message) { give(coordinator::FromWorker{id, std::move(message)}); }

  void wait_hearing(Duration time, const std::vector<size_t>& ids) {
    wait(time, [&] {
      for (const size_t id : ids) from(id, protocol::Heartbeat{});
    });
  }

  Strings recorded(const std::string& name, const char* field) const {
    Strings values;
    for (const auto& record : all<coordinator::Record>()) {
      if (record.event.name == name) values.push_back(record.event.fields.at(field));
    }
    return values;
  }
};

TEST(Coordinator, BlamesTheNodeWhoseLinkHasDropped) {
  RunningCoordinator coordinator({"a", "b"});
  coordinator.wait_hearing(9s, {0});
  coordinator.from(1, protocol::LeaseExpired{});
  EXPECT_THAT(coordinator.recorded("lost", "host"), ElementsAre("b"));
}

TEST(Coordinator, BlamesItsOwnNodeIfItHasStalled) {
  RunningCoordinator coordinator({"a", "b"});
  coordinator.give(Tick{.late = 9s});
  coordinator.from(1, protocol::LeaseExpired{});
  EXPECT_THAT(coordinator.recorded("lost", "host"), ElementsAre("a"));
}

TEST(Coordinator, BlamesItsOwnNodeIfAllOthersAreSilent) {
  RunningCoordinator coordinator({"a", "b", "c"});
  coordinator.wait_hearing(13s, {0});
  EXPECT_THAT(coordinator.recorded("lost", "host"), ElementsAre("a"));
}

TEST(Coordinator, BlamesNoNodeForAConnectionThatCloses) {
  RunningCoordinator coordinator({"a", "b"});
  coordinator.give(coordinator::WorkerClosed{1, "it closed the connection"});
  EXPECT_THAT(coordinator.recorded("fault", "blame"), ElementsAre("none"));
  EXPECT_THAT(coordinator.recorded("lost", "host"), ElementsAre());
}

TEST(Coordinator, NamesARankThatIsStuckInItsExit) {
  RunningCoordinator coordinator({"a", "b"});
  coordinator.from(0, Fault{.cause = cause::kExit, .rank = 0, .evidence = {.symptom = Symptom::kPeerClosed}});
  coordinator.from(0, protocol::Done{});
  coordinator.wait_hearing(12s, {0, 1});
  EXPECT_THAT(coordinator.recorded("fault", "detail"), ElementsAre());
  coordinator.wait_hearing(6s, {0, 1});
  coordinator.from(1, protocol::Report{{{.rank = 1, .host = "b", .exception = "KeyError: 'x'"}}});
  EXPECT_THAT(coordinator.recorded("fault", "detail"),
              ElementsAre(AllOf(HasSubstr("rank 1"), HasSubstr("KeyError"))));
}

TEST(Coordinator, ALongCommitHoldsUpNoFault) {
  RunningCoordinator coordinator({"a"});
  coordinator.from(0, protocol::Saved{.step = 5});
  coordinator.from(0, Fault{.cause = cause::kSignal});
  EXPECT_EQ(coordinator.all<coordinator::Commit>().size(), 1);
  EXPECT_EQ((coordinator.sent<coordinator::Broadcast, protocol::Abort>()), 1);
}

TEST(Coordinator, TimeSpentSavingDoesNotCountAgainstTheStopTimeOut) {
  RunningCoordinator coordinator({"a"});
  const auto aborts = [&] { return coordinator.sent<coordinator::Broadcast, protocol::Abort>(); };
  coordinator.from(0, protocol::Stop{SIGTERM});
  coordinator.wait(200s, [&] { coordinator.from(0, protocol::Heartbeat{.saving = true}); });
  coordinator.wait_hearing(80s, {0});
  EXPECT_EQ(aborts(), 0);
  coordinator.wait_hearing(20s, {0});
  EXPECT_EQ(aborts(), 1);
}

// Ranks that make no step, on nodes whose check of the given folders gets no answer.
void wait_stalled(RunningCoordinator& coordinator, Duration time, const Strings& dirs) {
  coordinator.wait(time, [&] {
    for (size_t id = 0; id < dirs.size(); ++id)
      coordinator.from(
          id, protocol::Heartbeat{.step = 5, .quiet_ms = coordinator.now.count(), .stalled_on = dirs[id]});
  });
}

TEST(Coordinator, WaitsForAStalledFileSystemUntilItsOwnTimeOut) {
  RunningCoordinator coordinator({"a", "b"});
  wait_stalled(coordinator, 1h, {"/run", "/run"});
  EXPECT_THAT(coordinator.recorded("stalled", "cause"), ElementsAre("storage"));
  EXPECT_THAT(coordinator.recorded("fault", "cause"), ElementsAre());
  wait_stalled(coordinator, 10min, {"/run", "/run"});
  EXPECT_THAT(coordinator.recorded("fault", "cause"), ElementsAre("storage"));
  EXPECT_THAT(coordinator.recorded("fault", "blame"), ElementsAre("none"));
  EXPECT_THAT(coordinator.recorded("lost", "host"), ElementsAre());
}

TEST(Coordinator, SuspectsANodeThatAloneCannotReachTheRunFolder) {
  for (const auto& [dir, hosts] : {std::pair("/run", Strings{"b"}), std::pair("/data", Strings{})}) {
    RunningCoordinator coordinator({"a", "b"});
    wait_stalled(coordinator, 10min, {"", dir});
    EXPECT_EQ(coordinator.recorded("fault", "host"), hosts);
  }
}

TEST(Coordinator, IgnoresAStalledFileSystemWhileTheRanksTrain) {
  RunningCoordinator coordinator({"a"});
  coordinator.wait(
      2h, [&] { coordinator.from(0, protocol::Heartbeat{.step = 5, .quiet_ms = 0, .stalled_on = "/old"}); });
  EXPECT_THAT(coordinator.recorded("stalled", "cause"), ElementsAre());
  EXPECT_EQ((coordinator.sent<coordinator::Broadcast, protocol::CheckStorage>()), 0);
}

TEST(Coordinator, ACommitTimesOutOnlyWhileItIsBlocked) {
  RunningCoordinator coordinator({"a"});
  coordinator.from(0, protocol::Saved{.step = 5});
  coordinator.wait(2h, [&] {
    coordinator.from(0, protocol::Heartbeat{});
    coordinator.give(coordinator::DiskWorkHasMoved{});
  });
  EXPECT_THAT(coordinator.recorded("fault", "cause"), ElementsAre());
  coordinator.wait_hearing(61min, {0});
  EXPECT_THAT(coordinator.recorded("fault", "cause"), ElementsAre("storage"));
  coordinator.from(0, protocol::Done{});
  coordinator.wait_hearing(10s, {0});
  EXPECT_EQ((coordinator.sent<coordinator::Broadcast, protocol::Finish>()), 1);
}

TEST(Worker, KillsItsRanksBeforeTheCoordinatorCanGiveItUp) {
  Driven<worker::Machine> task{{{.timing = kTiming}, 0}};
  task.give(worker::Connected{});
  task.give(worker::FromCoordinator{protocol::Prepare{}});
  task.wait(kTiming.worker_timeout() - 1s);
  EXPECT_EQ((task.sent<worker::ToRanks, protocol::Abort>()), 1);
  EXPECT_FALSE(task.machine.is_done());
  task.give(worker::FromRanks{protocol::Done{}});
  EXPECT_TRUE(task.machine.is_done() && task.machine.result().lost_coordinator);
}

TEST(Worker, PausesItsRanksAfterALongStallUntilTheCoordinatorAnswers) {
  Driven<worker::Machine> task{{{.timing = kTiming}, 0}};
  task.give(worker::Connected{});
  task.give(worker::FromCoordinator{protocol::Prepare{}});
  task.give(worker::FromCoordinator{protocol::Start{}});
  task.give(Tick{.late = 1s});
  EXPECT_THAT(task.all<worker::PauseRanks>(), ElementsAre());
  task.give(Tick{.late = 9s});
  EXPECT_THAT(task.all<worker::PauseRanks>(), ElementsAre(testing::FieldsAre(true)));
  EXPECT_EQ(task.all<worker::TakeHeartbeat>().size(), 1);
  task.give(worker::FromCoordinator{protocol::HeartbeatReply{}});
  EXPECT_THAT(task.all<worker::PauseRanks>(),
              ElementsAre(testing::FieldsAre(true), testing::FieldsAre(false)));
}

// A supervisor in a job that has been requeued once.
struct StartedSupervisor : Driven<supervisor::Machine> {
  StartedSupervisor()
      : Driven{supervisor::Machine(
            {.stop = {{"1", "", true, 1, "a"}}, .rules = {.resumable = true}, .timing = kTiming})} {
    claim();
    answer();
  }

  void claim() {
    history.attempts.push_back(
        {.number = history.next_attempt(), .job_id = "1", .batch = true, .supervised = true, .life = 1});
    give(supervisor::AttemptClaimed{history.attempts.back().number});
  }

  void answer(const std::string& srun_output = "") {
    const supervisor::Query query = all<supervisor::Query>().back();
    const slurm::JobState job{.name = "RUNNING", .restarts = 1, .nodes = "a"};
    give(supervisor::Answer{
        .query = query,
        .job = query.slurm != supervisor::AskSlurm::kNo ? std::optional(job) : std::nullopt,
        .history = history,
        .srun_output = srun_output});
  }

  std::string last_cause() const {
    std::string cause;
    for (const auto& record : all<supervisor::Record>()) cause = record.event.fields.value("cause", cause);
    return cause;
  }

  store::History history;
};

TEST(Supervisor, RestartsInPlaceWithoutAskingSlurm) {
  StartedSupervisor job;
  job.give(supervisor::FromCoordinator{protocol::Arrive{.host = "a"}});
  job.give(supervisor::FromCoordinator{Fault{.cause = cause::kSignal}});
  job.give(supervisor::FromCoordinator{protocol::Ended{kExitFailed, /*can_restart=*/true}});
  EXPECT_EQ(job.all<supervisor::Query>().back().slurm, supervisor::AskSlurm::kNo);
  job.answer();
  job.claim();
  EXPECT_EQ((job.sent<supervisor::ToCoordinator, protocol::Begin>()), 1);
  EXPECT_EQ(job.all<supervisor::StartJobStep>().size(), 1);
}

TEST(Supervisor, WaitsForASlowControllerUntilAStopNeedsTheAnswer) {
  StartedSupervisor job;
  job.give(supervisor::FromCoordinator{protocol::Arrive{.host = "a"}});
  job.wait(100s, [&] { job.give(supervisor::FromCoordinator{protocol::Heartbeat{}}); });
  EXPECT_EQ(job.all<supervisor::Query>().size(), 2);
  EXPECT_EQ(job.all<supervisor::AbandonQuery>().size(), 0);
  job.give(Signalled{SIGTERM});
  job.wait(1s);
  EXPECT_EQ(job.all<supervisor::AbandonQuery>().size(), 1);
}

TEST(Supervisor, ARefusedJobStepIsTheAllocationsFaultOnlyAtTheJobsStart) {
  for (const bool has_trained : {false, true}) {
    StartedSupervisor job;
    if (has_trained) {
      job.give(supervisor::JobStepExited{{kExitFailed}});
      job.answer();
      job.claim();
    }
    job.give(supervisor::JobStepExited{{kExitFailed}});
    job.answer("srun: error: Unable to create step for job 1: Invalid generic resource");
    EXPECT_EQ(job.last_cause(), has_trained ? "launch" : "allocation");
  }
}

TEST(AwakeClock, LeavesOutASuspension) {
  AwakeClock clock;
  EXPECT_FALSE(clock.advance(1s, 2s));
  EXPECT_EQ(clock.advance(1h, 2s).value_or(Tick{}).late, 1h - 2s);
  EXPECT_FALSE(clock.advance(1h + 1s, 4s));
  EXPECT_EQ(clock.now(), 3s);
}

TEST(SrunOutput, NamesANodeThatCannotBeReached) {
  EXPECT_THAT(
      diagnose::nodes_that_srun_cannot_reach(
          "srun: error: Task launch for StepId=7.1 failed on node gpu02: Communication connection failure\n"
          "srun: error: Task launch for StepId=7.1 failed on node gpu03: Invalid job credential\n"),
      ElementsAre("gpu02"));
}

TEST(SrunOutput, MemoryThatTheLastJobStepStillHoldsIsNoFailure) {
  const std::string said =
      "srun: error: Unable to create step for job 2: Memory required by task is not available";
  EXPECT_EQ(diagnose::explain_srun({.output = said, .follows_another = true}).cause, "controller");
  EXPECT_EQ(diagnose::explain_srun({.output = said}).cause, "launch");
}

TEST(Capture, TimesOutAlsoAfterTheOutputIsClosed) {
  EXPECT_TRUE(capture({"sh", "-c", "exec >&- 2>&-; sleep 1000"}, current_env(), 200ms).timed_out);
}

TEST(HistoryCache, ReadsOnlyTheNewestAttemptsAgain) {
  const TempDir dir;
  const store::RunFolder folder{dir.path()};
  store::HistoryCache cache;
  for (int i = 0; i < 4; ++i) store::AttemptLog::claim(folder, cache.read(folder), {"7"});
  dir.write("events/attempt-0.jsonl", "");
  EXPECT_EQ(cache.read(folder).attempts.size(), 4);
  EXPECT_EQ(cache.read(folder).attempts.front().job_id, "7");
}

}  // namespace
}  // namespace run::machines_test
