#include "init/starter.hpp"
#include "plan/script.hpp"
#include "slurm/reasons.hpp"
#include "submit/fit.hpp"
#include "support.hpp"

namespace run::init {
namespace {

using submit::check_fit;
using submit::Finding;
using submit::Severity;

constexpr const char* kSinfo = R"(|cpu*|up|30:00|1-infinite|100|128|250000|(null)
|gpu|up|1-00:00:00|1-8|20|64|500000|gpu:a100:4(S:0,1),mps:400
|gpu|up|1-00:00:00|1-8|2|96+|1000000|gpu:h100:8
|old|down|infinite|2|9|16|60000|gpu:2
)";

slurm::Accounting accounting() {
  return slurm::read_accounting(
      "|||here|one|two|||normal\n"
      "08:00:00|5|node=4|here|one|one||short|normal,short\n"
      "|||there|one|three|||normal\n",
      "|||gres/gpu=16|normal|00:00:00|short\n"
      "02:00:00||cpu=64,gres/gpu=8,mem=1T|gres/gpu=4|short|00:01:00|\n",
      "here");
}

TEST(Accounting, ALimitOfTheQosReplacesTheAccounts) {
  const slurm::Accounting all = accounting();
  EXPECT_THAT(all.accounts(), ElementsAre("one", "two"));
  EXPECT_EQ(
      all.describe(*all.find("", "gpu"), "short"),
      "up to 2h, 64 CPUs, 4 GPUs, 4 nodes, 5 jobs in the queue; preempted by normal, with 1m of grace time");
  EXPECT_EQ(all.describe(*all.find("two", "gpu"), "normal"), "up to 16 GPUs");
}

TEST(Accounting, DoctorWarnsOfWhatItDoesNotAllow) {
  const auto warnings = [](const std::string& text) {
    Strings details;
    for (const Finding& finding : submit::check_limits(config_of(text), "gpu", accounting(), {})) {
      if (finding.severity != Severity::kOk) details.push_back(finding.detail);
    }
    return details;
  };
  EXPECT_THAT(warnings("resources = {gpus_per_node = 4, time = '2h'}"), ElementsAre());
  EXPECT_THAT(warnings("resources = {nodes = 2, gpus_per_node = 4, time = '3h'}"),
              ElementsAre(HasSubstr("allows 2h"), HasSubstr("8 GPUs asked for")));
  EXPECT_THAT(warnings("slurm.account = 'three'"), ElementsAre(HasSubstr("the account three")));
  EXPECT_THAT(warnings("slurm = {account = 'two', qos = 'short'}"), ElementsAre(HasSubstr("no QOS short")));
}

TEST(Cluster, IsReadFromSinfoAndItsSettings) {
  const auto partitions = slurm::read_partitions(kSinfo);
  ASSERT_EQ(partitions.size(), 3);
  EXPECT_EQ(partitions[0].describe(), "100 nodes with 128 CPUs, 244G; up to 30m");
  EXPECT_EQ(partitions[1].describe(),
            "20 nodes with 64 CPUs, 488G, 4 a100 GPUs; 2 nodes with 96 CPUs, 976G, 8 h100 GPUs; up to 1d");
  EXPECT_EQ(partitions[2].describe(), "9 nodes with 16 CPUs, 58G, 2 GPUs; no time limit; not up");
  EXPECT_EQ(slurm::read_array_limit("MaxArraySize  = 5000\nSchedulerParameters = a=1,max_array_tasks=300"),
            300);
}

TEST(Cluster, ReasonsAreHopelessOnlyIfWaitingCannotHelp) {
  for (const char* reason : {"PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit", "AssocMaxGRESPerJob",
                             "QOSMinGRES", "InvalidAccount"})
    EXPECT_TRUE(slurm::explain_reason(reason).is_unschedulable) << reason;
  for (const char* reason : {"Priority", "Dependency", "QOSMaxGRESPerUser", "AssocGrpGRES",
                             "ReqNodeNotAvail, UnavailableNodes:a", "New"})
    EXPECT_FALSE(slurm::explain_reason(reason).is_unschedulable) << reason;
  EXPECT_THAT(slurm::explain_reason("AssocGrpGRES").words, HasSubstr("account's limit on GPUs"));
}

TEST(Fit, CountsOnlyTheNodesThatHaveEverything) {
  const auto problems = [](const std::string& resources, const std::string& partition) {
    Strings checks;
    for (const Finding& finding :
         check_fit(config_of("[resources]\n" + resources), partition, slurm::read_partitions(kSinfo))) {
      if (finding.severity == Severity::kProblem) checks.push_back(finding.check);
    }
    return join(checks, " ");
  };
  EXPECT_EQ(problems("nodes = 8\ngpus_per_node = 4\ntime = '1d'", "gpu"), "");
  EXPECT_EQ(problems("nodes = 8\nspare_nodes = 1", "gpu"), "nodes");
  EXPECT_EQ(problems("nodes = 3\ngpus_per_node = 8", "gpu"), "nodes");
  EXPECT_EQ(problems("gpus_per_node = 1\ngpu_type = 'v100'", "gpu"), "GPUs");
  EXPECT_EQ(problems("gpus_per_node = 4\ngpu_type = 'a100'\ncpus_per_rank = 24", "gpu"), "CPUs");
  EXPECT_EQ(problems("gpus_per_node = 1\ntime = 'unlimited'", ""), "time GPUs");
  EXPECT_EQ(problems("gpus_per_node = 1", "cpu,gpu"), "");
  EXPECT_EQ(problems("", "old"), "partition nodes");
}

TEST(Starter, PicksAPartitionWithGpusAndKeepsToTheUsersOwnConfig) {
  Surroundings here{"my project", slurm::read_partitions(kSinfo), accounting()};
  const config::Config config = config_of(starter_config(here));
  EXPECT_THAT(
      plan::render_script(plan::plan_job(config, {})),
      AllOf(HasSubstr("--job-name=my_project"), HasSubstr("--partition=gpu"), HasSubstr("--account=one"),
            HasSubstr("--cpus-per-task=16"), HasSubstr("--mem-per-gpu=115G"), HasSubstr("--time=02:00:00")));
  EXPECT_EQ(config.text("run.framework"), "auto");
  here.own_account = "two";
  here.own_partition = "cpu";
  EXPECT_FALSE(config_of(starter_config(here)).has("slurm.account"));
  EXPECT_EQ(config_of(starter_config(here)).text("resources.time"), "30m");
}

}  // namespace
}  // namespace run::init
