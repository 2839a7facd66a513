// Each base config in configs/clusters asks for what its centre's published example asks for.

#include "config/rules.hpp"
#include "plan/rank.hpp"
#include "plan/script.hpp"
#include "support.hpp"

namespace run::plan {
namespace {

struct Centre {
  const char* name;
  Strings sbatch;  // all directives, beyond name, nodes, paths and requeueing
  Strings srun;    // some of the options
  Strings lines;   // of set-up
  Strings wrapper;
  Env env;
};

std::vector<Centre> centres() {
  return {
      {"perlmutter",
       {"--account=mine", "--constraint=gpu", "--qos=regular", "--ntasks-per-node=4", "--gpus-per-node=4",
        "--cpus-per-task=32", "--image=nersc/pytorch:25.06.01", "--module=gpu,nccl-plugin"},
       {"--ntasks=8"},
       {},
       {"shifter"},
       {{"CUDA_VISIBLE_DEVICES", "3,2,1,0"}, {"FI_MR_CACHE_MONITOR", "userfaultfd"}}},
      {"jean-zay",
       {"--account=PROJECT@h100", "--constraint=h100", "--partition=gpu_p6", "--gres=gpu:4",
        "--ntasks-per-node=4", "--cpus-per-task=24", "--hint=nomultithread"},
       {"--ntasks=8"},
       {"module purge", "module load arch/h100", "module load pytorch-gpu/py3/2.5.0"}},
      {"juwels-booster",
       {"--account=mine", "--partition=booster", "--gres=gpu:4", "--ntasks-per-node=1", "--cpus-per-task=48"},
       {"--ntasks=2", "--cpus-per-task=48", "--cpu-bind=none"},
       {},
       {},
       {{"MASTER_ADDR", "jwb0129i"},
        {"GLOO_SOCKET_IFNAME", "ib0"},
        {"NCCL_SOCKET_IFNAME", "=ib0"},
        {"CUDA_VISIBLE_DEVICES", "0,1,2,3"}}},
      {"lumi",
       {"--account=mine", "--partition=standard-g", "--gpus-per-node=8", "--ntasks-per-node=8",
        "--cpus-per-task=7", "--mem-per-gpu=60G"},
       {fmt::format("--cpu-bind=v,mask_cpu={:#x},{:#x},{:#x},{:#x},{:#x},{:#x},{:#x},{:#x}", 0xfeULL << 48,
                    0xfeULL << 56, 0xfeULL << 16, 0xfeULL << 24, 0xfeULL, 0xfeULL << 8, 0xfeULL << 32,
                    0xfeULL << 40)},
       {"module use /appl/local/laifs/modules", "module load lumi-aif-singularity-bindings"},
       {"singularity", "run", "pytorch.sif"},
       {{"MIOPEN_USER_DB_PATH", "/tmp/local"}, {"MIOPEN_CUSTOM_CACHE_DIR", "/tmp/local"}}},
      {"mila",
       {"--account=mine", "--ntasks-per-node=2", "--gpus-per-task=rtx8000:1", "--cpus-per-task=4",
        "--mem=16G"},
       {"--gres-flags=allow-task-sharing"}},
      {"della",
       {"--account=mine", "--ntasks-per-node=2", "--gres=gpu:2", "--cpus-per-task=8", "--mem=32G",
        "--mail-type=begin", "--mail-type=end"},
       {"--ntasks-per-node=2"},
       {"module load anaconda3/2023.9", "conda activate torch-env"}},
      {"alps",
       {"--account=mine", "--ntasks-per-node=4"},
       {"-ul", "--environment=pytorch.toml"},
       {"ulimit -c 0"}},
      {"frontier",
       {"--account=mine", "--partition=batch", "--export=NONE", "--ntasks-per-node=8", "--cpus-per-task=7"},
       {"--nodes=2", "--ntasks=16", "--cpus-per-task=7", "--gpus-per-task=1", "--gpu-bind=closest",
        "--export=ALL"},
       {"module load PrgEnv-gnu rocm craype-accel-amd-gfx90a miniforge3"},
       {},
       {{"NCCL_SOCKET_IFNAME", "=hsn0"}, {"FI_MR_CACHE_MONITOR", "kdreg2"}, {"NCCL_NET_GDR_LEVEL", "3"}}}};
}

TEST(Clusters, AskForWhatTheirCentresWant) {
  const fs::path dir = fs::path(SOURCE_DIR) / "configs/clusters";
  EXPECT_EQ(list_dir(dir).size(), centres().size());
  const TempDir home;
  home.write(".config/run/config.toml", "slurm.account = 'mine'");
  for (const Centre& centre : centres()) {
    SCOPED_TRACE(centre.name);
    const fs::path base = dir / (std::string(centre.name) + ".toml");
    EXPECT_THAT(read_file(base), HasSubstr("NOT TRIED ON SITE"));
    const config::Config config =
        config_of(fmt::format("extends = '{}'\nrun.command = ['python']\nresources.nodes = 2", base.string()),
                  {}, {{"HOME", home.path()}});
    config::check_rules(config, 2);
    const std::string script = render_script(plan_job(config, {"/r", "/r/log", "/w", "1f"}));

    Strings expected{"--job-name=c",    "--nodes=2",          "--no-requeue",       "--chdir=/w",
                     "--output=/r/log", "--open-mode=append", "--comment=run_id:1f"};
    expected.insert(expected.end(), centre.sbatch.begin(), centre.sbatch.end());
    Strings directives;
    for (const std::string& line : split(script, '\n')) {
      if (line.starts_with("#SBATCH ")) directives.push_back(line.substr(8));
    }
    EXPECT_THAT(directives, testing::UnorderedElementsAreArray(expected));
    EXPECT_THAT(split(script.substr(script.find("  srun ")), ' '), testing::IsSupersetOf(centre.srun));
    for (const std::string& line : centre.lines) EXPECT_THAT(script, HasSubstr("; " + line + "\n"));

    layout::Layout place{.launcher = layout::Launcher::kSlurm, .hosts = {"jwb0129", "jwb0130"}};
    place.master_addr = address_of(config, place, 0, {});
    const Rank rank = plan_rank(config, place, {.local_dir = "/tmp/local"}, {});
    EXPECT_EQ(Strings(rank.argv.begin(), rank.argv.end() - 1), centre.wrapper);
    EXPECT_THAT(rank.env, testing::IsSupersetOf(centre.env));
  }
}

}  // namespace
}  // namespace run::plan
