#include "base/process.hpp"
#include "plan/config_warnings.hpp"
#include "plan/placeholders.hpp"
#include "plan/rank.hpp"
#include "plan/script.hpp"
#include "support.hpp"

namespace run::plan {
namespace {

std::string script_of(const std::string& text) {
  return render_script(
      plan_job(config_of(text), {"/runs/c/run_1", "/runs/c/run_1/logs/job.log", "/work", "1f2e"}));
}

TEST(Script, IsShortAndWhole) {
  EXPECT_EQ(script_of(R"(
    resources = {nodes = 2, gpus_per_node = 4, gpu_type = "h100", cpus_per_rank = 8, memory = "64 GiB", time = "1d12h30s"}
    slurm = {partition = "train", constraint = "a&b", sbatch_args = ["--mail-type=END"], srun_args = ["-ul"]}
  )"),
            R"(#!/bin/bash
# Written by run from config.toml. `run resume` submits it again, and so can you.
#SBATCH --job-name=c
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=h100:4
#SBATCH --mem=64G
#SBATCH --time=1-12:01:00
#SBATCH --partition=train
#SBATCH --constraint="a&b"
#SBATCH --requeue
#SBATCH --chdir=/work
#SBATCH --output=/runs/c/run_1/logs/job.log
#SBATCH --open-mode=append
#SBATCH --comment=run_id:1f2e
#SBATCH --mail-type=END

_run_dir=/runs/c/run_1
# If the run was deleted while this job waited, the folder may be another run's by now.
grep -qsF 1f2e "$_run_dir/job.sbatch" || exit
exec "$_run_dir/bin/run" supervise "$_run_dir" --run-id=1f2e -- \
  srun --nodes=2 --ntasks=8 --ntasks-per-node=4 --cpus-per-task=8 --export=ALL --kill-on-bad-exit=1 --wait=0 -ul \
  "$_run_dir/bin/run" worker "$_run_dir"
)");
}

TEST(Script, AsksForNothingThatIsNotSet) {
  EXPECT_THAT(script_of(""), AllOf(Not(HasSubstr("--mem")), Not(HasSubstr("--gpus")),
                                   Not(HasSubstr("--time")), Not(HasSubstr("--cpus"))));
}

TEST(Script, AProgramThatCannotResumeIsNotRequeued) {
  EXPECT_THAT(script_of("run.command = 'x'"), HasSubstr("#SBATCH --no-requeue\n"));
  EXPECT_THAT(script_of("run.command = 'x'\nslurm.sbatch_args = ['--requeue']"),
              Not(HasSubstr("--no-requeue")));
}

TEST(Script, IsTheSameHoweverTheConfigWasSaved) {
  const std::string clean =
      "[resources]\nnodes = 2\nmemory = '64G'\ntime = '36h'\n[setup]\njob = [\"\"\"a\né😀\"\"\"]\n";
  const auto utf16 = [&](bool big_endian, std::u16string_view mark) {
    std::string bytes;
    for (const char16_t unit :
         std::u16string(mark) + fs::path(std::u8string(clean.begin(), clean.end())).u16string()) {
      bytes += {static_cast<char>(big_endian ? unit >> 8 : unit),
                static_cast<char>(big_endian ? unit : unit >> 8)};
    }
    return bytes;
  };
  Strings variants{"\ufeff" + clean,         replace_all(clean, "\n", "\r\n"),
                   std::string(trim(clean)), replace_all(clean, "= 2", "= '2'"),
                   utf16(false, u"\ufeff"),  utf16(true, u"\ufeff"),
                   utf16(false, u""),        utf16(true, u"")};
  for (const char* size : {"64GB", "64 GiB", "64g"}) variants.push_back(replace_all(clean, "64G", size));
  for (const char* time : {"36:00:00", "1-12", "1-12:00", "1-12:00:00", "1d12h"})
    variants.push_back(replace_all(clean, "36h", time));
  for (const std::string& text : variants) EXPECT_EQ(script_of(text), script_of(clean)) << text;
  EXPECT_THAT(script_of("resources.time = 'INFINITE'"), HasSubstr("--time=UNLIMITED\n"));
}

TEST(Script, OneTaskPerNodeGetsAllItsRanksCpus) {
  EXPECT_THAT(
      script_of("resources = {nodes = 2, gpus_per_node = 4, cpus_per_rank = 3}\nlaunch.tasks = 'per-node'"),
      HasSubstr("--ntasks=2 --ntasks-per-node=1 --cpus-per-task=12"));
}

TEST(Script, TakesOptionsHoweverTheyAreCut) {
  for (const std::string args :
       {R"("-C", "a b")", R"("-C a b")", R"("--constraint a b")", R"("--constraint=a b")"}) {
    EXPECT_THAT(script_of("slurm.sbatch_args = [" + args + "]"), HasSubstr("#SBATCH --constraint=\"a b\"\n"))
        << args;
  }
}

TEST(Script, LeavesGpusToAnOptionThatAsksForThem) {
  EXPECT_THAT(script_of("resources.gpus_per_node = 4\nslurm.sbatch_args = ['--gres=gpu:4']"),
              Not(HasSubstr("--gpus-per-node")));
}

TEST(Script, RefusesOptionsAtOddsWithTheConfig) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"slurm.sbatch_args = ['--mem-per-gpu=8G']\nresources.memory = '4G'",
       "but resources.memory is set too"},
      {"slurm.sbatch_args = ['-p', 'a']\nslurm.partition = 'b'", "but slurm.partition is set too"},
      {"slurm.sbatch_args = ['-N4']", "set resources.nodes instead"},
      {"slurm.srun_args = ['--ntasks=4']", "set resources.ranks_per_node instead"},
      {"slurm.sbatch_args = ['--output=x']", "cannot work with"},
      {"slurm.sbatch_args = ['--gres=gpu:4']", "resources.gpus_per_node is 0"},
      {"run.require_env = ['A']\nslurm.sbatch_args = ['--export=NONE']", "keeps A from the job"},
      {"slurm.sbatch_args = ['exclusive']", "is not an option"},
      {"slurm.srun_args = ['--a;b']", "is not an option"},
      {R"(slurm.sbatch_args = ["--comment=a\nb"])", "line break"}};
  for (const auto& item : cases) {
    EXPECT_THAT(error_of([&] { script_of(item.first); }),
                AllOf(HasSubstr("c.toml:1"), HasSubstr(item.second)));
  }
}

TEST(Placeholders, LeaveOtherBracesAlone) {
  const config::Config config = config_of("params = {lr = 0.5, text = '{run_dir}'}");
  const Placeholders placeholders(config, {{"run_dir", "/r"}});
  EXPECT_EQ(placeholders.fill(R"({run_dir}/{params.lr} {params.text} ${run_dir} {"a": {b}} {x.y} {)",
                              "run.command"),
            R"(/r/0.5 {run_dir} ${run_dir} {"a": {b}} {x.y} {)");
  EXPECT_THAT(error_of([&] { placeholders.fill("{params.rl}", "run.command"); }),
              HasSubstr("[params] has lr, text"));
}

TEST(ConfigWarnings, AreRaisedForLikelySlipsOnly) {
  const auto warnings_of = [](const Strings& overrides) {
    return config_warnings(config_of("params = {lr = 1, lr2 = 2}", overrides));
  };
  EXPECT_THAT(warnings_of({"params.lr=2", "params.other=1",
                           "run.command=a {run_dir} ${rundir} {x} {params.lr}", "env.A=5$"}),
              testing::IsEmpty());
  EXPECT_THAT(warnings_of({"params.rl=2"}), ElementsAre(HasSubstr("did you mean params.lr?")));
  EXPECT_THAT(warnings_of({"run.command=a {rundir} {lr}"}),
              ElementsAre(HasSubstr("mean {run_dir}?"), HasSubstr("mean {params.lr}?")));
  EXPECT_THAT(warnings_of({"env.PATH=/a:$PATH"}), ElementsAre(HasSubstr("not expanded")));
  EXPECT_THAT(warnings_of({"run.command=['python a.py']", "setup.job=['cd /a']"}),
              ElementsAre(HasSubstr("split it"), HasSubstr("does not move")));
  EXPECT_THAT(warnings_of({"resources.gpu_type=h100"}), ElementsAre(HasSubstr("asks for nothing")));
  EXPECT_THAT(warnings_of({"resources.nodes=1000", "resources.gpus_per_node=8"}),
              ElementsAre(HasSubstr("per-node")));
  EXPECT_THAT(warnings_of({"resources.nodes=1000", "resources.gpus_per_node=8", "launch.tasks=per-rank"}),
              testing::IsEmpty());
}

TEST(Placeholders, CanBeEscaped) {
  const config::Config config = config_of("");
  EXPECT_EQ(Placeholders(config, {}).fill("{{model.name}} {{other}} {a:{run.name}}", "run.command"),
            "{model.name} {{other}} {a:c}");
}

TEST(Placeholders, AreRefusedWhereQuotingCannotBeFollowed) {
  const config::Config config = config_of("");
  const Placeholders placeholders(config, {{"v", "$(id)"}, {"plain", "a/b"}});
  for (const char* text : {"cat <<EOF\n{v}\nEOF", "echo `echo {v}`", "echo $'a\\'' {v}"}) {
    EXPECT_THROW(placeholders.fill_shell(text, "run.command"), UsageError) << text;
  }
  EXPECT_EQ(placeholders.fill_shell("cat <<<{v} <<EOF\n{plain}", "run.command"), "cat <<<'$(id)' <<EOF\na/b");
}

TEST(Placeholders, StayOneWordOfPlainTextInBash) {
  const std::string value = "a 'b' \"c\" $HOME `id` \\ *; #";
  const config::Config config = config_of("");
  const Placeholders placeholders(config, {{"v", value}});
  for (const std::string use :
       {"{v}", "'{v}'", "\"{v}\"", "\"$(printf %s {v})\"", "\"$(printf %s \"{v}\")\""}) {
    const std::string script = placeholders.fill_shell("# it's {v}\nprintf '<%s>' " + use, "run.command");
    EXPECT_EQ(capture({"bash", "-c", script}, current_env(), std::chrono::minutes(1)).out, "<" + value + ">")
        << script;
  }
}

TEST(Rank, ALoneTaskOnANodeStartsAllItsRanks) {
  const config::Config config = config_of("resources.gpus_per_node = 4");
  EXPECT_EQ(ranks_per_task(config, {.tasks_per_node = {4, 4}}), 1);
  EXPECT_EQ(ranks_per_task(config, {.tasks_per_node = {1, 1}}), 4);
}

TEST(Rank, ThreadsFollowItsCpus) {
  const auto threads = [](const std::string& text, int cpus, const Env& env, layout::Launcher launcher) {
    return plan_rank(config_of(text), {.launcher = launcher, .local_world_size = 4}, {.cpus = cpus}, env)
        .env.at("OMP_NUM_THREADS");
  };
  using enum layout::Launcher;
  EXPECT_EQ(threads("", 16, {}, kSingle), "4");
  EXPECT_EQ(threads("resources.cpus_per_rank = 8", 2, {}, kSingle), "1");
  EXPECT_EQ(threads("", 8, {{"SLURM_CPUS_ON_NODE", "32"}}, kSlurm), "8");
  EXPECT_EQ(threads("", 64, {{"SLURM_CPUS_ON_NODE", "8"}}, kSlurm), "2");
  EXPECT_EQ(threads("", 16, {{"OMP_NUM_THREADS", "3"}}, kSingle), "3");
  EXPECT_EQ(threads("env.OMP_NUM_THREADS = 5", 16, {}, kSingle), "5");
}

TEST(Rank, TheMasterGoesByTheNameGiven) {
  const layout::Layout task{.launcher = layout::Launcher::kSlurm, .hosts = {"jwb0129", "jwb0130"}};
  EXPECT_EQ(address_of(config_of("launch.master_addr = '{first_host}i'"), task, 0, {}), "jwb0129i");
  EXPECT_EQ(address_of(config_of(""), task, 1, {}), "jwb0130");
}

TEST(Rank, AConfigCannotSetWhatRunDecides) {
  EXPECT_THAT(error_of([] { check_ranks(config_of("env.MASTER_PORT = 1")); }),
              HasSubstr("set launch.master_port instead"));
}

TEST(Job, KnowsWhichSignalIsAskedForAsAWarning) {
  const auto signal_of = [](const std::string& args) {
    return warning_signal(config_of("slurm.sbatch_args = [" + args + "]"));
  };
  EXPECT_EQ(signal_of(""), 0);
  EXPECT_EQ(signal_of("'--signal=B:TERM@90'"), SIGTERM);
  EXPECT_EQ(signal_of("'--signal', 'RB:sigusr1'"), SIGUSR1);
  EXPECT_EQ(signal_of("'--signal=1@5'"), SIGHUP);
}

}  // namespace
}  // namespace run::plan
