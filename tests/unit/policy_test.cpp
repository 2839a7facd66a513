#include "supervisor/policy.hpp"

#include "diagnose/faults.hpp"
#include "supervisor/requeue.hpp"
#include "supervisor/stop_reason.hpp"
#include "support.hpp"

namespace run::supervisor {
namespace {

using store::Attempt;
using store::History;

// One attempt of a story: how it ended, and the checkpoint that it began with.
struct Scene {
  const char* cause;
  const char* host = "a";
  int64_t checkpoint = 0;
  int life = 0;
  Blame blame = Blame::kMaybe;
  bool began = true;
};

History history_of(const std::vector<Scene>& scenes, bool on_slurm = true) {
  History history;
  for (const Scene& scene : scenes) {
    Attempt& attempt = history.attempts.emplace_back(Attempt{.number = history.next_attempt(),
                                                             .batch = on_slurm,
                                                             .supervised = true,
                                                             .life = scene.life,
                                                             .progress = {scene.checkpoint},
                                                             .began = scene.began,
                                                             .outcome = store::Outcome::kFailed});
    if (on_slurm) attempt.job_id = "1";
    const std::string name = scene.cause;
    const bool is_stop =
        has({"preempted", "time_limit", "cancelled", "stopped", "requeued", "total_time"}, name);
    (is_stop ? attempt.stop : attempt.fault) =
        Fault{.cause = name, .host = scene.host, .blame = name == "node_lost" ? Blame::kNode : scene.blame};
    if (name == "completed") attempt.outcome = store::Outcome::kCompleted;
  }
  return history;
}

Rules two_nodes() { return {.resumable = true, .nodes = plan::NodeCounts({2})}; }

Situation allocation(Strings nodes = {"a", "b"}, int64_t checkpoint = 0) {
  return {{checkpoint}, std::move(nodes), true};
}

// "restart on a,c after 2s", "requeue without b", "failed".
std::string outcome(const History& history, const Situation& situation = allocation(),
                    const Rules& rules = two_nodes()) {
  const Decision decision = decide(history, rules, situation);
  if (decision.verdict.action == store::Action::kEnd) return name_of(decision.verdict.state);
  if (decision.verdict.action == store::Action::kRequeue)
    return "requeue" + (decision.left_out.empty() ? "" : " without " + join(decision.left_out, ","));
  return "restart" + (decision.nodes.empty() ? "" : " on " + join(decision.nodes, ",")) +
         (decision.delay.count() == 0 ? "" : " after " + format_duration(decision.delay));
}

TEST(Policy, ALossThatShowsOnlyAtTheNextLaunchCountsOnce) {
  History history = history_of({{"node_lost", "b"}, {.cause = "node_lost", .host = "b", .began = false}});
  history.attempts.front().fault = diagnose::loss_of_process("b", "");
  history.attempts.back().lost = {"b"};
  EXPECT_EQ(decide(history, two_nodes(), allocation({"a", "b", "c"})).verdict.reason,
            "restart 1 of 3, without b");
}

TEST(History, NamesTheFaultAndNotWhatFailedOnTheWayBackFromIt) {
  History history = history_of({{"node_lost", "b"}, {"allocation"}});
  EXPECT_EQ(history.last_troubled()->number, 1);
  history.attempts.push_back({.number = 2});
  EXPECT_EQ(history.last_troubled()->number, 0);
}

TEST(Policy, FollowsTheRecoveryTable) {
  const std::vector<std::pair<std::vector<Scene>, const char*>> cases{
      {{{"completed"}}, "completed"},
      {{{"exit"}}, "restart"},
      {{{"hang"}}, "restart"},
      {{{"exit", "a"}, {"exit", "b"}}, "restart after 1s"},
      {{{"exit", "b"}, {"exit", "b"}}, "requeue without b"},
      {{{"exit", "b"}, {"hang", "b"}}, "restart after 1s"},
      {{{"exit", "b"}, {"exit", "b", 0, 1}}, "restart after 1s"},
      {{{"node_lost", "b"}}, "requeue without b"},
      {{{"preempted"}}, "requeue"},
      {{{"time_limit"}}, "requeue"},
      {{{"time_limit"}, {"time_limit", "", 0, 1}}, "failed"},
      {{{"preempted"},
        {"preempted", "", 0, 1},
        {"preempted", "", 0, 2},
        {"preempted", "", 0, 3},
        {"exit", "a", 0, 4}},
       "restart"},
      {{{"controller"}, {"controller"}, {"controller"}, {"controller"}}, "restart after 4s"},
      {std::vector<Scene>(14, {"controller"}), "failed"},
      {{{"exit"}, {"exit", "b"}, {"node_lost", "b"}, {"allocation", "a", 0, 1, Blame::kNone}}, "requeue"},
      {std::vector<Scene>(4, {"allocation", "a", 0, 1, Blame::kNone}), "requeue"},
      {std::vector<Scene>(5, {"allocation", "a", 0, 1, Blame::kNone}), "failed"},
      {{{"cancelled"}}, "cancelled"},
      {{{"stopped"}}, "stopped"},
      {{{"interrupted"}}, "stopped"},
      {{{"total_time"}}, "stopped"},
      {{{"setup", "a", 0, 0, Blame::kNone, false}}, "failed"},
      {{{"preempted"}, {"setup", "a", 0, 1, Blame::kNone, false}}, "restart"},
      {{{"setup", "a", 0, 0, Blame::kNode, false}}, "requeue without a"}};
  for (const auto& [scenes, expected] : cases)
    EXPECT_EQ(outcome(history_of(scenes)), expected) << scenes.size() << " ending in " << scenes.back().cause;
}

TEST(Policy, TheSameOomKillAtTheSameStepIsNotRepeated) {
  History history = history_of({{"oom", "a", 0, 0, Blame::kNone}, {"oom", "b", 0, 0, Blame::kNone}});
  const auto kill_at = [&](size_t attempt, int64_t step) {
    history.attempts[attempt].fault = Fault{.cause = "oom", .step = step};
  };
  kill_at(0, 7);
  kill_at(1, 7);
  EXPECT_EQ(outcome(history), "failed");
  kill_at(1, 8);
  EXPECT_EQ(outcome(history), "restart after 1s");
}

TEST(Policy, ACrashThatComesBackAtOneStepFollowsTheWorkAndNotTheNode) {
  History history = history_of({{"signal", "b"}, {"signal", "b"}});
  for (Attempt& attempt : history.attempts)
    attempt.fault = Fault{.cause = "signal", .host = "b", .step = 7, .blame = Blame::kMaybe};
  EXPECT_EQ(outcome(history), "restart after 1s");
}

TEST(Policy, OnlyANewCheckpointRenewsTheBudgets) {
  const Scene bug{"exit", "a", 5, 0, Blame::kNone};
  EXPECT_EQ(outcome(history_of({bug, bug, bug}), allocation({"a", "b"}, 5)), "restart after 2s");
  EXPECT_EQ(outcome(history_of({bug, bug, bug, bug}), allocation({"a", "b"}, 5)), "failed");
  EXPECT_EQ(outcome(history_of({bug, bug, bug, bug}), allocation({"a", "b"}, 6)), "restart");
  const History limits = history_of({{"time_limit"}, {"time_limit", "", 5, 1}});
  EXPECT_EQ(outcome(limits, allocation({"a", "b"}, 5)), "requeue");
}

TEST(Policy, GoingBackAFileIsProgressUnlessItEndsAsBefore) {
  History history = history_of({{"exit", "a"}, {"exit", "b"}});
  history.attempts[1].fell_back = true;
  history.attempts[0].fault = {.cause = "exit", .host = "n1", .evidence = {.exception = "NaN at step 105"}};
  history.attempts[1].fault = {.cause = "exit", .host = "m2", .evidence = {.exception = "NaN at step 107"}};
  Situation newer_file = allocation();
  newer_file.progress.file_time = 1;
  EXPECT_EQ(outcome(history, newer_file), "restart after 1s");
  history.attempts[0].fault = {.cause = "exit", .evidence = {.exception = "UnpicklingError"}};
  EXPECT_EQ(outcome(history, newer_file), "restart");
}

TEST(Policy, AResumeStartsTheBudgetsAnewAndAFollowUpJobDoesNot) {
  const Scene bug{"exit", "a", 0, 0, Blame::kNone};
  History history = history_of({bug, bug, bug, bug});
  history.attempts.back().launch = 1;
  history.launches = {{}, {.number = 1}};
  EXPECT_EQ(outcome(history), "restart");
  history.launches.back().follows = true;
  EXPECT_EQ(outcome(history), "failed");
}

TEST(Policy, SparesComeFirstAndAFailingNodeIsBetterThanNone) {
  const History lost = history_of({{"node_lost", "b"}});
  const History flaky = history_of({{"exit", "a"}, {"exit", "a"}});
  EXPECT_EQ(outcome(lost, allocation({"a", "b", "c"})), "restart on a,c");
  EXPECT_EQ(outcome(flaky, allocation({"a", "b", "c"})), "restart on b,c after 1s");
  Situation tight = allocation();
  tight.can_replace = false;
  EXPECT_EQ(outcome(flaky, tight), "restart on b,a after 1s");
  EXPECT_EQ(outcome(lost, tight), "requeue without b");
  tight.own_job = false;
  EXPECT_EQ(outcome(lost, tight), "failed");
  EXPECT_EQ(outcome(history_of({{"exit", "a"}, {"exit", "a"}}, false), {{0}}), "restart after 1s");
}

TEST(Policy, ARunGoesOnWithTheLargestSizeThatIsLeft) {
  const Rules rules{.resumable = true, .nodes = plan::NodeCounts({4, 2})};
  const Situation four = allocation({"a", "b", "c", "d"});
  EXPECT_EQ(outcome(history_of({{"node_lost", "b"}}), four, rules), "restart on a,c");
  EXPECT_EQ(outcome(history_of({{"node_lost", "b"}}), allocation(), rules), "requeue without b");
}

TEST(Policy, APointThatIsBehindOrHasDivergedIsPruned) {
  Rules rules = two_nodes();
  rules.fails_on_nan = true;
  EXPECT_EQ(outcome(history_of({{"diverged"}}), allocation(), rules), "failed");
  rules.is_point = true;
  for (const char* cause : {"pruned", "diverged"})
    EXPECT_EQ(outcome(history_of({{cause}}), allocation(), rules), "pruned");
}

TEST(Policy, OnlyWhatCanResumeIsRestarted) {
  const Rules unknown{.nodes = plan::NodeCounts({2})};
  History history = history_of({{"exit"}});
  EXPECT_EQ(outcome(history, allocation(), unknown), "failed");
  EXPECT_EQ(outcome(history_of({{"preempted"}}), allocation(), unknown), "failed");
  EXPECT_EQ(outcome(history_of({{"arrival", "b", 0, 0, Blame::kNode, false}}), allocation(), unknown),
            "requeue without b");
  history.attempts[0].uses_client = true;
  EXPECT_EQ(outcome(history, allocation(), unknown), "restart");
  EXPECT_EQ(outcome(history, allocation(), {.resumable = false, .nodes = plan::NodeCounts({2})}), "failed");
}

TEST(Policy, AProgramTakenOnTrustNeedsNoCheckpointsInSight) {
  History history = history_of({{"time_limit"}, {"time_limit", "", 0, 1}});
  for (Attempt& attempt : history.attempts)
    std::tie(attempt.progress, attempt.last_time) = std::pair(store::CheckpointProgress{}, 60);
  const Situation blind{{}, {"a", "b"}, true};
  EXPECT_EQ(outcome(history, blind, {true, true, 3, plan::NodeCounts({2})}), "requeue");
  EXPECT_EQ(outcome(history, blind, {true, true, 3, plan::NodeCounts({2}), std::chrono::minutes(2)}),
            "stopped");
}

TEST(StopEvidence, TheControllerGivesTheCause) {
  using Job = slurm::JobState;
  const auto ending = [](int64_t end, std::optional<int64_t> preempted, const char* reason = "None") {
    return Job{"COMPLETING", reason, 0, true, 0, end, preempted};
  };
  const std::vector<std::pair<StopEvidence, const char*>> cases{
      {{.job = Job{"RUNNING"}}, ""},
      {{.signal = SIGTERM, .job = ending(50, {})}, "cancelled"},
      {{.signal = SIGTERM, .job = ending(50, {}, "TimeLimit")}, "time_limit"},
      {{.signal = SIGTERM, .job = ending(50, {}, "NodeDown")}, "node_lost"},
      {{.signal = SIGTERM, .job = ending(50, 50)}, "preempted"},
      {{.signal = SIGTERM, .job = ending(70, 50), .grace_end = 70}, "preempted"},
      {{.signal = SIGTERM, .job = ending(50, 50), .grace_end = 70}, "cancelled"},
      {{.signal = SIGTERM, .job = Job{"COMPLETING", "None", 1}}, "requeued"},
      {{.signal = SIGTERM, .job = Job{"CANCELLED", "None", 1}}, "cancelled"},
      {{.signal = SIGTERM, .job = Job{"RUNNING"}}, "interrupted"},
      {{.job = Job{"RUNNING", "None", 0, true, 10, 70, 50}}, "preempted"},
      {{.job = Job{"RUNNING", "None", 1, true, 60, 90, 50}, .life = 1}, ""},
      {{.job = Job{"SIGNALING", "None", 0, true, 10, 70, 50}}, "preempted"},
      {{.job = Job{}}, "cancelled"},
      {{.warned = true, .job = Job{"RUNNING"}}, "time_limit"},
      {{.request = store::Request{}, .job = ending(50, 50)}, "stopped"}};
  for (size_t i = 0; i < cases.size(); ++i)
    EXPECT_EQ(reason_to_stop(cases[i].first).value_or(Fault{}).cause, cases[i].second) << "case " << i;
}

TEST(StopEvidence, TheMarginShrinksForShortLimits) {
  using namespace std::chrono_literals;
  EXPECT_EQ(margin_for(4h, 2min), 2min);
  EXPECT_EQ(margin_for(2min, 2min), 40s);
}

TEST(Exclusions, LeaveTheJobEnoughToRunOn) {
  EXPECT_THAT(exclusions({2, "", "n1", {"n[1-4]", "cpu[1-9]"}}, {"n2", "n3"}), ElementsAre("n1", "n2"));
  EXPECT_THAT(exclusions({1, "n2", "", {"n[1-4]", "n[1-2]"}}, {"n2", "n3"}), ElementsAre("n3"));
}

TEST(History, LostStepsAreThoseTrainedAgain) {
  History history = history_of({{"exit"}, {"setup"}, {"preempted"}, {"exit"}});
  const auto trained = [&](size_t index, std::optional<int64_t> from, int64_t to, int64_t saved) {
    Attempt& attempt = history.attempts[index];
    std::tie(attempt.asked_for_checkpoint, attempt.resumed_step, attempt.first_step, attempt.last_step,
             attempt.saved_step) = std::tuple(true, from, from.value_or(0) + 1, to, saved);
  };
  trained(0, std::nullopt, 27, 20);
  trained(2, 10, 33, 33);  // step 20's was damaged
  trained(3, 33, 42, 40);
  EXPECT_EQ(history.lost_steps(), 17 + 0 + 2);
}

}  // namespace
}  // namespace run::supervisor
