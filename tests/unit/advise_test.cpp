#include "advise/convert.hpp"
#include "advise/fit.hpp"
#include "advise/starter.hpp"
#include "plan/script.hpp"
#include "slurm/reasons.hpp"
#include "support.hpp"

namespace run::advise {
namespace {

constexpr const char* kSinfo = R"(|cpu*|up|30:00|1-infinite|100|128|250000|(null)
|gpu|up|1-00:00:00|1-8|20|64|500000|gpu:a100:4(S:0,1),mps:400
|gpu|up|1-00:00:00|1-8|2|96+|1000000|gpu:h100:8
|old|down|infinite|2|9|16|60000|gpu:2
)";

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
    EXPECT_TRUE(slurm::explain_reason(reason).hopeless) << reason;
  for (const char* reason : {"Priority", "Dependency", "QOSMaxGRESPerUser", "AssocGrpGRES",
                             "ReqNodeNotAvail, UnavailableNodes:a", "New"})
    EXPECT_FALSE(slurm::explain_reason(reason).hopeless) << reason;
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
  Surroundings here{"my project", slurm::read_partitions(kSinfo), {"one", "two"}};
  const config::Config config = config_of(starter_config(here));
  EXPECT_THAT(plan::render_script(plan::plan_job(config, {})),
              AllOf(HasSubstr("--job-name=my_project"), HasSubstr("--partition=gpu"),
                    HasSubstr("--account=one"), HasSubstr("--cpus-per-task=8")));
  here.already_set = {"slurm.account"};
  here.own_partition = "cpu";
  EXPECT_FALSE(config_of(starter_config(here)).has("slurm.account"));
  EXPECT_EQ(config_of(starter_config(here)).text("resources.time"), "30m");
}

Conversion converted(const std::string& script) { return convert_script(script, "job.sh", "/home/me/code"); }

std::string converted_value(const std::string& script, const char* key) {
  const config::Config config = config_of(converted(script).config);
  return config.has(key) ? config::plain_text(config.value(key)) : "-";
}

TEST(Convert, AsksSlurmForWhatTheScriptDid) {
  const std::string script = R"(#!/bin/bash
#SBATCH -A proj@h100 -C thp&boost  # a comment
#SBATCH --nodes 2
#SBATCH -n8
#SBATCH --gpus-per-task=h100:1
#SBATCH -c 24 --mem=4096 -t 1-12
#SBATCH --comment="two words" --exclusive
srun -l --cpu-bind none python train.py
#SBATCH --qos=late
)";
  const std::string ours = plan::render_script(plan::plan_job(config_of(converted(script).config), {}));
  for (const char* option : {"account=proj@h100", "constraint=\"thp&boost\"", "nodes=2", "ntasks-per-node=4",
                             "gpus-per-task=h100:1", "cpus-per-task=24", "mem=4G", "time=1-12:00:00",
                             "comment=\"two words\"", "exclusive"})
    EXPECT_THAT(ours, HasSubstr(fmt::format("#SBATCH --{}\n", option)));
  EXPECT_THAT(ours, AllOf(HasSubstr("--cpu-bind=none"), Not(HasSubstr("qos"))));
  EXPECT_THAT(converted(script).not_converted, ElementsAre(HasSubstr("line 9: #SBATCH --qos=late")));
  EXPECT_EQ(converted_value("#SBATCH --time=1:30\npython a.py", "resources.time"), "1m30s");
  EXPECT_EQ(converted_value("#SBATCH --gres=gpu:4\npython a.py", "resources.ranks_per_node"), "1");
}

TEST(Convert, FindsTheCommandOfOneRank) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"srun torchrun --nnodes 2 --standalone train.py --name 'a b'",
       R"(["python","train.py","--name","a b"])"},
      {"srun -N2 python3 -u -m torch.distributed.run --nproc-per-node=4 -m pkg.train &\nwait",
       R"(["python3","-m","pkg.train"])"},
      {"srun apptainer exec --nv a.sif /opt/bin/torchrun t.py",
       R"(["apptainer","exec","--nv","a.sif","/opt/bin/python","t.py"])"},
      {"srun bash -c 'torchrun --node_rank $SLURM_NODEID t.py --out $OUT'", "python t.py --out $OUT"},
      {"export LAUNCHER=\"accelerate launch \\\n --num_processes $N\"\nCMD=\"$LAUNCHER t.py -x\"\nsrun bash "
       "-c \"$CMD\" 2>&1 | tee log",
       R"(["python","t.py","-x"])"},
      {"srun python prepare.py && X=1 srun python train.py >log; srun python test.py", "X=1 python train.py"},
      {"for try in 1 2; do\n  srun python t.py && break\ndone", R"(["python","t.py"])"},
      {"\\\n # c\nsrun bash -c \"source env.sh; python t.py\"", "source env.sh ; python t.py"},
      {"time ./fit --fast", R"(["./fit","--fast"])"}};
  for (const auto& [script, command] : cases)
    EXPECT_EQ(converted_value(script, "run.command"), command) << script;
}

TEST(Convert, KeepsWhatALineMeant) {
  const auto set_up = [](const std::string& script) {
    return config_of(converted(script).config).list("setup.job");
  };
  EXPECT_THAT(set_up("PATH=/opt/bin:$PATH\nDATA=/x\nexport DATA\npython t.py"),
              ElementsAre("PATH=/opt/bin:$PATH", "DATA=/x", "export DATA"));
  EXPECT_THAT(set_up("monitor & test -d data || mkdir data && python t.py || exit 1"),
              ElementsAre("monitor &", "test -d data || mkdir data"));
  EXPECT_THAT(converted("#SBATCH -a 1-2\nTASK=x\npython t.py $TASK $SLURM_ARRAY_TASK_ID").config,
              HasSubstr("t.py $TASK $RUN_ARRAY_TASK"));
}

TEST(Convert, ListsWhatWillNotWorkAsItDid) {
  EXPECT_THAT(converted_value("cd /home/me/code/src\npython t.py", "setup.job"), HasSubstr("cd src &&"));
  EXPECT_THAT(converted_value("cd $SLURM_SUBMIT_DIR/src\npython t.py", "setup.job"), HasSubstr("cd src &&"));
  EXPECT_THAT(
      converted("cd /other\nsource activate $1\npython t.py \"${@:2}\"").not_converted,
      ElementsAre(HasSubstr("past the snapshot"), HasSubstr("line 2: source"), HasSubstr("[params]")));
  EXPECT_THAT(converted("srun shifter bash -c 'torchrun t.py'").not_converted,
              ElementsAre(HasSubstr("launcher inside")));
  EXPECT_THAT(converted("for seed in 1 2; do python t.py $seed; done").not_converted,
              ElementsAre(HasSubstr("[sweep]")));
}

TEST(Convert, KeepsTheSetUpAndDropsThePlumbing) {
  const std::string script = R"(#SBATCH --gpus-per-node=4
module load cuda
cd $SLURM_SUBMIT_DIR
if [ -d "$SCRATCH" ]; then
  DATA=$SCRATCH/data
fi
nodes=( $(scontrol show hostnames $SLURM_JOB_NODELIST) )
export MASTER_ADDR=${nodes[0]}
echo "master $MASTER_ADDR"
export NCCL_DEBUG=INFO
GPUS=2
OUT=out/$SLURM_JOB_ID
again() { scontrol requeue $SLURM_JOB_ID; }
trap again USR1
srun torchrun --nproc_per_node $GPUS train.py $DATA "$OUT"
)";
  const config::Config config = config_of(converted(script).config);
  EXPECT_THAT(config.list("setup.job"),
              ElementsAre("module load cuda", "if [ -d \"$SCRATCH\" ]; then\n  DATA=$SCRATCH/data\nfi",
                          "export DATA", "export OUT=out/$SLURM_JOB_ID"));
  EXPECT_EQ(config.text("env.NCCL_DEBUG"), "INFO");
  EXPECT_EQ(config.ranks_per_node(), 2);
  EXPECT_EQ(config.resumable(), true);
  EXPECT_THAT(converted(script).not_converted, testing::IsEmpty());
  EXPECT_THAT(error_of([] { converted("echo 'open\npython a.py"); }), HasSubstr("job.sh:1"));
}

}  // namespace
}  // namespace run::advise
