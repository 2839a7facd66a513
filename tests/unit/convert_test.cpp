#include "init/convert.hpp"

#include "init/arithmetic.hpp"
#include "plan/script.hpp"
#include "support.hpp"

namespace run::init {
namespace {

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

TEST(Convert, DoublesOnlyTheBracesThatRunWouldFill) {
  EXPECT_EQ(converted_value("python t.py '{params.lr}' '{metrics.loss}' '{sweep.x}'", "run.command"),
            R"(["python","t.py","{{params.lr}}","{metrics.loss}","{sweep.x}"])");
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
      {"\\\n # c\nsrun bash -c \"source env.sh; python t.py\"",
       R"(["bash","-c","source env.sh; python t.py"])"},
      {"srun shifter bash -c 'torchrun t.py'", R"(["shifter","bash","-c","python t.py"])"},
      {R"(srun shifter bash -c "torchrun --node_rank \$SLURM_NODEID t.py $OUT \$TMP")",
       R"(shifter bash -c "python t.py ${OUT} \$TMP")"},
      {"a=(--nnodes 1)\na+=(--nproc 4) # it's 4\nsrun -ul -K1 torchrun \"${a[@]}\" t.py >log --lr 3",
       R"(["python","t.py","--lr","3"])"},
      {"PY=/env/bin/python\nGO=\"srun $PY -m torch.distributed.run\"\neval \"$GO t.py\"",
       R"(["/env/bin/python","t.py"])"},
      {"srun conda run -n deepspeed python t.py", R"(["conda","run","-n","deepspeed","python","t.py"])"},
      {"python t.py\nsrun hostname", R"(["python","t.py"])"},
      {"python a.py\nexit\npython train.py", R"(["python","a.py"])"},
      {"FILE=$CODE/t.py\ntorchrun $FILE", "python $FILE"},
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
  EXPECT_THAT(set_up("[[ -d a && -d b ]] && python t.py"), ElementsAre("[[ -d a && -d b ]]"));
  EXPECT_THAT(set_up("monitor & test -d data || mkdir data && python t.py || exit 1"),
              ElementsAre("monitor &", "test -d data || mkdir data"));
  EXPECT_THAT(converted("#SBATCH -a 1-2\nTASK=x\npython t.py $TASK $SLURM_ARRAY_TASK_ID").config,
              HasSubstr("t.py $TASK $RUN_ARRAY_TASK"));
}

TEST(Convert, ListsWhatWillNotWorkAsItDid) {
  EXPECT_THAT(converted_value("cd /home/me/code/src\npython t.py", "setup.job"), HasSubstr("builtin cd src"));
  EXPECT_THAT(converted_value("cd $SLURM_SUBMIT_DIR/src\npython t.py", "setup.job"),
              HasSubstr("builtin cd src"));
  EXPECT_THAT(
      converted("cd /other\nsource activate $1\npython t.py \"${@:2}\"").not_converted,
      ElementsAre(HasSubstr("leave the snapshot"), HasSubstr("line 2: source"), HasSubstr("[params]")));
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
                          "OUT=out/$SLURM_JOB_ID", "export DATA OUT"));
  EXPECT_EQ(config.text("env.NCCL_DEBUG"), "INFO");
  EXPECT_EQ(config.ranks_per_node(), 2);
  EXPECT_EQ(config.resumable(), true);
  EXPECT_THAT(converted(script).not_converted, testing::IsEmpty());
  EXPECT_THAT(error_of([] { converted("echo 'open\npython a.py"); }), HasSubstr("job.sh:1"));
}

std::string as_text(const JobSize& size) { return join({size.nodes, size.ranks, size.cpus, size.gpus}, " "); }

constexpr const char* kTwoNodes = "#SBATCH -N2 --ntasks-per-node=1 --gres=gpu:4 -c8\n";

TEST(Convert, KeepsTheNodesRanksCpusAndGpus) {
  const std::string two_nodes = kTwoNodes;
  const std::vector<std::pair<std::string, std::string>> cases{
      {"#SBATCH -n64 --ntasks-per-node=4 --gpus-per-task=1\nsrun python t.py", "16 64 default 64"},
      {"#SBATCH --gpus=8 --gpus-per-node=4 --ntasks-per-gpu=1 --cpus-per-gpu=3\nsrun python t.py",
       "2 8 24 8"},
      {"#SBATCH --nodes=2 --tasks-per 3 --gres=gpu:a100:3,nvme:10\nsrun python t.py", "2 6 default 6"},
      {"#SBATCH -N3 --ntasks-per-node=8 --cpus-per-gpu=6 --exclusive\nsrun python t.py", "3 24 all 0"},
      {two_nodes + "srun -n $((SLURM_NNODES * (1 + 3))) -c2 python t.py", "2 8 16 8"},
      {two_nodes + "N=$SLURM_GPUS_ON_NODE\nsrun torchrun --nnodes=2:2 --nproc_per_node $N t.py", "2 8 16 8"},
      {two_nodes + "srun torchrun --nnodes $SLURM_NNODES --nproc-per-node=gpu t.py", "2 8 16 8"},
      {two_nodes + "srun accelerate launch --num_machines 2 --num_processes 4 t.py", "2 4 16 8"}};
  for (const auto& [script, size] : cases) {
    const Conversion result = converted(script);
    EXPECT_EQ(as_text(result.before), size) << script;
    EXPECT_EQ(as_text(result.after), size) << script;
    EXPECT_THAT(result.not_converted, testing::IsEmpty()) << script;
  }
  EXPECT_EQ(converted_value("#SBATCH -n16\npython t.py", "resources.cpus_per_rank"), "16");
}

TEST(Convert, NamesWhatItCannotProve) {
  const std::string two_nodes = kTwoNodes;
  const std::string torchrun = "srun torchrun --nnodes 2 --nproc_per_node $N t.py";
  const char* unknown_ranks = "the number of ranks (init cannot tell";
  const std::vector<std::pair<std::string, std::string>> cases{
      {two_nodes + "N=2\nif [ -n \"$BIG\" ]; then N=4; fi\n" + torchrun, unknown_ranks},
      {two_nodes + "N=${N:-4}\n" + torchrun, unknown_ranks},
      {two_nodes + "N=4\nsource site.sh\n" + torchrun, unknown_ranks},
      {two_nodes + "small() { N=1; }\nN=4\nsmall\n" + torchrun, unknown_ranks},
      {two_nodes + "N=4\nread -r N <count\n" + torchrun, unknown_ranks},
      {two_nodes + "export CUDA_VISIBLE_DEVICES=0,1\nN=gpu\n" + torchrun, unknown_ranks},
      {two_nodes + "srun torchrun --standalone --nproc_per_node 4 t.py", "starts it 2 times"},
      {two_nodes + "srun -N1 -n1 python t.py", "nodes (the script had 2, and the config has 1"},
      {two_nodes + "srun --ntasks-per-node=4 python t.py", unknown_ranks},
      {two_nodes + "python t.py", "a start without srun"},
      {"#SBATCH -N2 -n5\nsrun python t.py", "ranks (the script had 5, and the config has 6"},
      {"#SBATCH -n8\nsrun python t.py", "as many as Slurm chose"},
      {"#SBATCH -N2 --gpus=3\nsrun python t.py", "GPUs (the script had 3, and the config has 4"},
      {"#SBATCH -w gpu[01-02]\nsrun python t.py", "it set the number of nodes"},
      {"#SBATCH -N2-4\nsrun python t.py", "one fixed size"},
      {"#SBATCH -N1\n#SBATCH hetjob\n#SBATCH -N4\nsrun python t.py", "-N4 (a run has only the first part"},
      {"#SBATCH -n16\npython t.py --workers $SLURM_NTASKS", "$SLURM_NTASKS was 16, and is now 1"},
      {"#SBATCH -N1 -n4\nsrun ./unpack\npython train.py", "srun now starts 1 task by default"},
      {"srun --new-option x python t.py", "srun --new-option (init cannot tell where"},
      {"srun $FROM_PROFILE python t.py", "srun $FROM_PROFILE (init cannot tell where"},
      {"srun --cpu-bind=$MASK python t.py", "known only in the job"},
      {"timeout 4h srun python t.py", "take srun and its options out"},
      {"GO=\"$(pwd)/t.py -x\"\ncd sub\nsrun bash -c \"$GO\"", "cannot see what this starts"},
      {"./train.sh", "cannot see what this starts"},
      {"python a.py &\npython b.py &\nwait", "python a.py (it stays in setup.job"},
      {"export WORLD_SIZE=8\nsrun python t.py", "run sets it to 1"},
      {"export MASTER_ADDR=$(hostname)-ib\nsrun python t.py", "{first_host}-ib"},
      {"python t.py $SLURM_ARRAY_TASK_ID", "$SLURM_ARRAY_TASK_ID is not the same"},
      {"all=(\"${10}\")\npython t.py", "[params]"},
      {"trap 'touch stop' USR1\npython t.py", "a trap does not run"},
      {"again() { touch stop; scontrol requeue 1; }\npython t.py", "does not do the rest"},
      {"python t.py <answers", "< answers (it is left out"},
      {"python t.py || ./alert", "|| ./alert (it is left out"},
      {"python t.py\necho done >finished", "it follows the training"},
      {"#!/bin/zsh\npython t.py", "read as bash"}};
  for (const auto& [script, reason] : cases)
    EXPECT_THAT(converted(script).not_converted, testing::Contains(HasSubstr(reason))) << script;
}

TEST(Convert, LeavesALauncherThatItCannotReplaceAsItIs) {
  for (const std::string command :
       {"torchrun --nproc_per_node=4 $MORE t.py", "torchrun --numa-binding node $HOME/t.py",
        "accelerate launch --config_file $YAML t.py", "nsys profile -o $OUT torchrun t.py",
        "apptainer exec --cleanenv $IMAGE torchrun t.py", "bash -c \"pip install $X; torchrun t.py\"",
        "WORLD_SIZE=4 torchrun t.py"}) {
    const Conversion result = converted(kTwoNodes + ("srun " + command));
    const config::Config config = config_of(result.config);
    EXPECT_EQ(config.text("run.command"), command);
    EXPECT_EQ(config.ranks_per_node(), 1) << command;
    EXPECT_EQ(config.text("env.OMP_NUM_THREADS"), "1") << command;
    EXPECT_THAT(result.not_converted, ElementsAre(HasSubstr("it stays in run.command"))) << command;
  }
}

TEST(Convert, MovesToEnvOnlyWhatNoLaterLineCanSee) {
  EXPECT_EQ(converted_value("export WANDB_MODE=offline\npython t.py", "env.WANDB_MODE"), "offline");
  for (const std::string later : {"wandb sync", "unset WANDB_MODE", "source site.sh", "WANDB_MODE=online"})
    EXPECT_EQ(converted_value("export WANDB_MODE=offline\n" + later + "\npython t.py", "env.WANDB_MODE"), "-")
        << later;
}

TEST(Convert, AsksWhetherARequeuedProgramResumes) {
  const Conversion result = converted("#SBATCH --requeue\npython t.py");
  EXPECT_FALSE(config_of(result.config).has("recovery.restart"));
  EXPECT_EQ(config_of(result.config).text("run.framework"), "auto");
  EXPECT_THAT(result.config, HasSubstr("# restart = true"));
  EXPECT_THAT(result.question, HasSubstr("line 1 has --requeue"));
  EXPECT_EQ(converted("python t.py").question, "");
  EXPECT_EQ(converted_value("trap 'sbatch job.sh' USR1\npython t.py", "recovery.restart"), "true");
  EXPECT_EQ(converted_value("trap 'sbatch next.sh' USR1\npython t.py", "recovery.restart"), "-");
  EXPECT_EQ(converted_value("#SBATCH --signal=SIGINT\npython t.py", "recovery.stop_signal"), "INT");
  EXPECT_EQ(converted_value("#SBATCH --signal=B:INT@90\npython t.py", "recovery.stop_signal"), "TERM");
}

TEST(Arithmetic, IsBashsOrNothing) {
  EXPECT_EQ(evaluate_arithmetic("20 - 2 * (3 + 4) / 3 - 1"), 15);
  for (const char* text : {"", "010", "1 / 0", "2 ** 3", "1 << 2", "(1", "9999999999 * 9999999999"})
    EXPECT_EQ(evaluate_arithmetic(text), std::nullopt) << text;
}

}  // namespace
}  // namespace run::init
