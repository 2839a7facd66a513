#include "coordinator/step_barrier.hpp"
#include "coordinator/watchdog.hpp"
#include "diagnose/faults.hpp"
#include "diagnose/hang.hpp"
#include "diagnose/log_patterns.hpp"
#include "support.hpp"
#include "worker/program.hpp"

namespace run::diagnose {
namespace {

using namespace std::chrono_literals;
using coordinator::agree;
using coordinator::Watchdog;
using protocol::Heartbeat;
using worker::program_of;

Fault exit_after(const std::string& output) {
  return explain({.cause = cause::kExit, .detail = "it exited", .blame = Blame::kMaybe}, output);
}

TEST(Diagnosis, KnowsTheUsualFaults) {
  const std::vector<std::tuple<const char*, const char*, Blame, Symptom>> cases{
      {"[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "smaller batch",
       Blame::kNone, Symptom::kKnownCause},
      {"RuntimeError: CUDA error: uncorrectable ECC error encountered\nCompile with `TORCH_USE_CUDA_DSA`",
       "faulty", Blame::kNode, Symptom::kKnownCause},
      {"RuntimeError: CUDA error: an illegal memory access was encountered", "CUDA_LAUNCH_BLOCKING",
       Blame::kMaybe, Symptom::kKnownCause},
      {"  what():  [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)", "never joined",
       Blame::kNone, Symptom::kCollectiveTimeout},
      {"RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation "
       "to complete",
       "never joined", Blame::kNone, Symptom::kCollectiveTimeout},
      {"TimeoutError: timed out waiting for the dataset's lock", "", Blame::kNone, Symptom::kNone},
      {"torch.distributed.DistBackendError: NCCL error in: x.cpp\nncclSystemError: System call failed",
       "NCCL_DEBUG", Blame::kMaybe, Symptom::kKnownCause},
      {"RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer", "went away first",
       Blame::kNone, Symptom::kPeerClosed},
      {"  what():  [enforce fail at gloo/transport/tcp/pair.cc:456] op.preamble.length <= op.nbytes. 16 vs 8",
       "different collective calls", Blame::kNone, Symptom::kKnownCause},
      {"OSError: [Errno 122] Disk quota exceeded", "quota", Blame::kNone, Symptom::kKnownCause},
      {"ModuleNotFoundError: No module named 'torch'", "package is missing", Blame::kNone,
       Symptom::kKnownCause},
      {"Lmod has detected the following error: The following module(s) are unknown", "module avail",
       Blame::kNone, Symptom::kNone},
      {"bash: line 1: pyhton: command not found", "command is missing", Blame::kNone, Symptom::kNone}};
  for (const auto& [output, hint, blame, symptom] : cases) {
    const Fault fault = exit_after(output);
    EXPECT_THAT(fault.hint, HasSubstr(hint)) << output;
    EXPECT_EQ(fault.blame, blame) << output;
    EXPECT_EQ(fault.evidence.symptom, symptom) << output;
  }
}

TEST(Diagnosis, TheLastExceptionCountsAndNotWhatTheProgramGotOver) {
  const Fault fault =
      exit_after("warning: Connection reset by peer, retrying\nTraceback:\n  File x\nKeyError: 'lr'\n");
  EXPECT_EQ(fault.detail, "it exited: KeyError: 'lr'");
  EXPECT_EQ(fault.blame, Blame::kNone);
  EXPECT_FALSE(is_secondary(fault));
  EXPECT_EQ(explain({.cause = cause::kSignal, .detail = "SIGKILL"}, "OSError: retried").detail, "SIGKILL");
}

// The seconds until the watchdog speaks; 0 if it does not in a hundred.
int seconds_until_overdue(const std::function<Heartbeat(int second)>& heartbeat_at) {
  Watchdog watchdog({.hang = 10s, .start = 20s, .silence = 30s}, /*ranks=*/2, /*resumable=*/std::nullopt);
  for (int second = 1; second <= 100; ++second) {
    if (watchdog.tick(1s, heartbeat_at(second))) return second;
  }
  return 0;
}

TEST(Watchdog, EachKindOfProgramHasItsTimeOut) {
  EXPECT_EQ(seconds_until_overdue([](int s) { return Heartbeat{true, 1, 1, s * 1000}; }), 10);
  EXPECT_EQ(seconds_until_overdue([](int s) { return Heartbeat{true, 1, s, 0}; }), 0);
  EXPECT_EQ(seconds_until_overdue([](int s) { return Heartbeat{true, 1, 1, s * 1000, /*busy=*/s <= 50}; }),
            60);
  EXPECT_EQ(seconds_until_overdue([](int) { return Heartbeat{.client = true}; }), 20);
  EXPECT_EQ(seconds_until_overdue([](int s) { return Heartbeat{.output = std::min(s, 5)}; }), 35);
}

TEST(Watchdog, ActsEarlyOnlyOnProof) {
  const auto with = [](Heartbeat heartbeat) {
    return seconds_until_overdue([&](int second) {
      std::tie(heartbeat.client, heartbeat.step, heartbeat.quiet_ms) = std::tuple(true, 1, second * 1000);
      return heartbeat;
    });
  };
  EXPECT_EQ(with({}), 10);
  EXPECT_EQ(with({.frozen = 1}), 4);
  EXPECT_EQ(with({.frozen = 2}), 10);  // someone has paused all ranks
  EXPECT_EQ(with({.busy = true, .frozen = 1}), 0);
  EXPECT_EQ(seconds_until_overdue([](int) { return Heartbeat{.frozen = 1}; }), 30);  // it could not resume
}

TEST(Hang, NamesTheRankThatTheOthersWaitFor) {
  const auto culprit = [](const std::vector<protocol::RankReport>& ranks) {
    return describe_hang("", ranks).rank;
  };
  EXPECT_EQ(culprit({{0, "a", 7}, {1, "a", 8, 8, /*frozen=*/true}}), 1);
  EXPECT_EQ(culprit({{0, "a", 8}, {1, "a", 7, 7, false, /*waits=*/true}}), 1);
  EXPECT_EQ(culprit({{0, "a", 8, 8, false, true}, {1, "a", 8}}), 1);
  EXPECT_EQ(culprit({{.rank = 0, .stack = "x"}, {.rank = 1, .stack = "x"}, {.rank = 2, .stack = "y"}}), 2);
  EXPECT_EQ(culprit({{0}, {1}}), std::nullopt);
}

TEST(Hang, ExplainsATimeOutIfARankIsSeenStuck) {
  const auto verdict = [](const std::vector<protocol::RankReport>& left) {
    const Fault fault = explain_secondary({.cause = cause::kExit, .rank = 0}, left);
    return fmt::format("{} {}", fault.cause, fault.rank.value_or(-1));
  };
  EXPECT_EQ(verdict({{.rank = 1, .waits = true, .stack = "x"}, {.rank = 2, .stack = "y"}}), "hang 2");
  EXPECT_EQ(verdict({{.rank = 3, .stack = "y"}, {.rank = 2, .stack = "y"}}), "hang 2");
  EXPECT_EQ(verdict({{.rank = 1, .frozen = true, .waits = true}}), "hang 1");
  EXPECT_EQ(verdict({{.rank = 1, .waits = true, .stack = "x"}, {.rank = 2}}), "exit 0");
  EXPECT_EQ(verdict({}), "exit 0");
}

TEST(StepBarrier, IsTheCallAfterTheFurthest) {
  const auto flags = [](const protocol::Decision& d) {
    return std::tuple(d.call, d.checkpoint, d.stop, d.signal);
  };
  EXPECT_EQ(flags(agree({7}, true, true)), std::tuple(8, true, true, false));
  EXPECT_EQ(flags(agree({7}, false, true)), std::tuple(8, true, false, false));
  EXPECT_EQ(flags(agree({1, 3}, true, false)), std::tuple(2, true, true, false));
  EXPECT_EQ(flags(agree({7, 3}, true, true)), std::tuple(8, false, false, true));
  EXPECT_EQ(flags(agree({0, 0}, true, false)), std::tuple(1, true, true, true));
}

TEST(Program, IsPastWrappersAndShortOfLoaders) {
  constexpr uint64_t kTerm = 1 << (SIGTERM - 1);
  const auto targets = [](std::vector<ProcessInfo> all) {
    std::vector<pid_t> pids;
    for (const ProcessInfo& one :
         program_of(ProcessTree(std::move(all)), 1, SIGTERM, [](pid_t pid) { return pid == 9; }))
      pids.push_back(one.pid);
    return pids;
  };
  const auto process = [](pid_t pid, pid_t parent, const char* name, uint64_t handled = 0) {
    return ProcessInfo{pid, parent, 1, name, 'S', handled};
  };
  EXPECT_THAT(targets({process(1, 0, "python"), process(2, 1, "pt_data_worker", kTerm)}), ElementsAre(1));
  EXPECT_THAT(targets({process(1, 0, "bash", kTerm), process(9, 1, "wrap"), process(3, 9, "python", kTerm),
                       process(4, 3, "python", kTerm), process(5, 1, "tee")}),
              ElementsAre(3));
  EXPECT_THAT(targets({process(1, 0, "bash", kTerm), process(2, 1, "sleep")}), ElementsAre(1));
  EXPECT_THAT(targets({process(1, 0, "bash"), process(2, 1, "python")}), ElementsAre(1, 2));
}

}  // namespace
}  // namespace run::diagnose
