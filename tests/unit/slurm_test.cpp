#include "slurm/controller.hpp"
#include "slurm/sbatch.hpp"
#include "support.hpp"

namespace run::slurm {
namespace {

TEST(Sbatch, TheIdIsFoundAmongOtherLines) {
  EXPECT_EQ(read_answer({.out = "75168975;c2\n"}).job, (Job{"75168975", "c2"}));
  EXPECT_EQ(read_answer({.out = "Submitted batch job 12 on cluster c2\n"}).job, (Job{"12", "c2"}));
  const Answer answer =
      read_answer({.out = "You have 500 hours left\n42\n", .err = "sbatch: routed to gpu\n"});
  EXPECT_EQ(answer.job, Job{"42"});
  EXPECT_EQ(answer.message, "You have 500 hours left\nsbatch: routed to gpu");
}

TEST(Sbatch, OnlyAPlainNoIsARefusal) {
  const auto failure = [](const std::string& reason) {
    return Output{.exit = {.status = 1}, .err = "sbatch: error: Batch job submission failed: " + reason};
  };
  EXPECT_TRUE(read_answer(failure("Invalid partition name specified")).refused);
  EXPECT_TRUE(read_answer(failure("Unable to contact slurm controller (connect failure)")).refused);
  for (const Output& output : {failure("Socket timed out on send/recv operation"),
                               failure("Zero Bytes were transmitted or received"),
                               Output{.exit = {.signal = SIGKILL}, .timed_out = true}, Output{.out = "ok\n"},
                               Output{.out = "1\n2\n"}, Output{.exit = {.status = 1}, .out = "7\n"}}) {
    const Answer answer = read_answer(output);
    EXPECT_TRUE(!answer.refused && !answer.job && !answer.message.empty()) << output.out << output.err;
  }
}

TEST(Sbatch, AnOuterJobAndOverridingVariablesStayBehind) {
  const Env kept{{"PATH", "/bin"}, {"SLURM_CONF", "/c"}, {"SBATCH_ACCOUNT", "site"}};
  Env env = kept;
  env.insert({{"SLURM_JOB_ID", "1"},
              {"SLURM_MEM_PER_CPU", "1"},
              {"SRUN_CPUS_PER_TASK", "2"},
              {"SBATCH_PARTITION", "other"},
              {"SBATCH_TIMELIMIT", "1"},
              {"SBATCH_WAIT", "1"},
              {"CUDA_VISIBLE_DEVICES", "3"}});
  env["SBATCH_GPUS_PER_NODE"] = "8";
  EXPECT_EQ(submission_env(env, {"partition", "time", "gres"}), kept);
}

TEST(JobState, AnUnknownOneCountsAsAlive) {
  for (const char* name : {"PENDING", "COMPLETING", "REQUEUE_HOLD", "SOMETHING_NEW"})
    EXPECT_TRUE(JobState{name}.is_alive());
  for (const char* name : {"", "TIMEOUT", "CANCELLED"}) EXPECT_FALSE(JobState{name}.is_alive());
}

Library fake(int version, Duration timeout = std::chrono::minutes(1)) {
  return Library({{"RUN_LIBSLURM", fmt::format("{}/libfake-slurm-{}.so", TOOLS_DIR, version)}}, timeout);
}

TEST(Library, PassesAStepIdFrom2605On) {
  EXPECT_EQ(fake(45).end_time(1234), 1'800'000'000);
  EXPECT_TRUE(fake(45).requeue(1234, true));
  EXPECT_TRUE(fake(45).kill(1234, SIGKILL));
  EXPECT_FALSE(fake(45).requeue(4321, true));
}

TEST(Library, AnUnknownVersionIsNotCalled) { EXPECT_FALSE(fake(46).requeue(1234, true)); }

TEST(Library, AnExitOrAHangInsideItIsContained) {
  setenv("FAKE_SLURM_INIT", "exit", 1);
  EXPECT_FALSE(fake(45).requeue(1234, true));
  setenv("FAKE_SLURM_INIT", "hang", 1);
  EXPECT_FALSE(fake(45, Duration(50)).requeue(1234, true));
  unsetenv("FAKE_SLURM_INIT");
}

}  // namespace
}  // namespace run::slurm
