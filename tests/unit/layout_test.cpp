#include "layout/layout.hpp"

#include <set>

#include "layout/devices.hpp"
#include "layout/ports.hpp"
#include "support.hpp"

namespace run::layout {
namespace {

// The last task of a step that uses part of a larger job.
Env step(Env changes = {}) {
  changes.insert({{"SLURM_JOB_ID", "9001"},
                  {"SLURM_JOB_NODELIST", "n[1-9]"},
                  {"SLURM_NTASKS", "72"},
                  {"SLURM_TASKS_PER_NODE", "8(x9)"},
                  {"SLURM_STEP_ID", "2"},
                  {"SLURM_STEP_NODELIST", "n[3-6]"},
                  {"SLURM_STEP_TASKS_PER_NODE", "2(x3),1"},
                  {"SLURM_PROCID", "6"},
                  {"SLURM_NODEID", "3"},
                  {"SLURM_LOCALID", "0"}});
  return changes;
}

TEST(Layout, ComesFromTheStepAndNotTheJob) {
  const Layout layout = detect(step());
  EXPECT_EQ(layout.launcher, Launcher::kSlurm);
  EXPECT_THAT(layout.hosts, ElementsAre("n3", "n4", "n5", "n6"));
  EXPECT_EQ(std::tuple(layout.rank, layout.world_size, layout.node_rank, layout.local_rank,
                       layout.local_world_size),
            std::tuple(6, 7, 3, 0, 1));
  EXPECT_EQ(layout.master_addr, "n3");
  EXPECT_EQ(layout.master_port, 20001);
  EXPECT_FALSE(layout.master_port_given);
}

TEST(Layout, TheBatchShellAndSallocsAreNoStep) {
  EXPECT_EQ(detect({{"SLURM_JOB_ID", "5"}, {"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}).launcher,
            Launcher::kSingle);
  EXPECT_EQ(detect(step({{"SLURM_STEP_ID", "4294967290"}})).world_size, 1);
}

TEST(Layout, AnArrayTaskHasItsOwnName) {
  EXPECT_EQ(detect(step({{"SLURM_ARRAY_JOB_ID", "9001"}, {"SLURM_ARRAY_TASK_ID", "1"}})).job_id, "9001_1");
}

TEST(Layout, AGivenMasterIsKept) {
  const Layout layout = detect(step({{"MASTER_ADDR", "n3i"}, {"MASTER_PORT", "1234"}}));
  EXPECT_EQ(std::tuple(layout.master_addr, layout.master_port, layout.master_port_given),
            std::tuple("n3i", 1234, true));
}

TEST(Layout, TheInnermostLauncherWins) {
  const Env ranks{{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "m"}};
  EXPECT_EQ(detect(ranks).launcher, Launcher::kManual);
  Env inner = step(ranks);
  inner["TORCHELASTIC_RUN_ID"] = "x";
  EXPECT_EQ(std::pair(detect(inner).launcher, detect(inner).world_size),
            std::pair(Launcher::kTorchElastic, 2));
}

TEST(Layout, MpiBeatsTheStepThatItsDaemonsRunIn) {
  const Layout open_mpi = detect(step({{"OMPI_COMM_WORLD_RANK", "5"},
                                       {"OMPI_COMM_WORLD_SIZE", "8"},
                                       {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                                       {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}}));
  EXPECT_EQ(std::tuple(open_mpi.launcher, open_mpi.rank, open_mpi.world_size, open_mpi.node_rank,
                       open_mpi.master_addr),
            std::tuple(Launcher::kMpi, 5, 8, 2, ""));
  EXPECT_EQ(detect(step({{"PMI_RANK", "6"}, {"PMI_SIZE", "7"}, {"MPI_LOCALRANKID", "0"}})).launcher,
            Launcher::kMpi);
  EXPECT_EQ(detect({{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}}).launcher, Launcher::kMpi);
}

TEST(Layout, CopiesOfSlurmsOwnValuesAreAccepted) {
  EXPECT_EQ(detect(step({{"PMI_RANK", "6"}, {"PMI_SIZE", "7"}})).launcher, Launcher::kSlurm);
  EXPECT_EQ(detect(step({{"RANK", "6"}, {"WORLD_SIZE", "7"}})).launcher, Launcher::kSlurm);
  EXPECT_THAT(error_of([] { detect(step({{"RANK", "0"}})); }),
              HasSubstr("RANK=0 contradicts SLURM_PROCID=6"));
  EXPECT_THAT(error_of([] { detect(step({{"WORLD_SIZE", "99"}})); }), HasSubstr("WORLD_SIZE=99 contradicts"));
}

TEST(Layout, ProblemsNameTheirVariables) {
  const auto problem = [](const Env& env) { return error_of([&] { detect(env); }); };
  EXPECT_THAT(problem(step({{"SLURM_PROCID", "7"}})),
              HasSubstr("SLURM_PROCID=7 contradicts SLURM_STEP_TASKS_PER_NODE=2(x3),1"));
  EXPECT_THAT(problem(step({{"SLURM_LOCALID", "1"}})), HasSubstr("SLURM_LOCALID=1 contradicts"));
  EXPECT_THAT(problem(step({{"SLURM_STEP_NODELIST", "n1"}})),
              HasSubstr("contradicts SLURM_STEP_NODELIST=n1"));
  EXPECT_THAT(problem(step({{"SLURM_STEP_NUM_TASKS", "8"}})),
              HasSubstr("SLURM_STEP_NUM_TASKS=8 contradicts"));
  EXPECT_THAT(problem(step({{"SLURM_STEP_NODELIST", "n[1"}})),
              HasSubstr("cannot read SLURM_STEP_NODELIST=n[1"));
  EXPECT_THAT(problem(step({{"SLURM_NODEID", ""}})), HasSubstr("but SLURM_NODEID is not"));
  EXPECT_THAT(problem(step({{"SLURM_PROCID", "x"}})), HasSubstr("SLURM_PROCID=x is not a number"));
  EXPECT_THAT(problem({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), HasSubstr("RANK=2 contradicts WORLD_SIZE=2"));
}

TEST(Ports, StayInTheirRanges) {
  EXPECT_EQ(master_port(UINT32_MAX), 20000 + (UINT32_MAX % 9000));
  EXPECT_EQ(master_port(8999, 1), 20000);
  const std::vector<int> ports = coordinator_ports(42, 0);
  EXPECT_EQ(std::set(ports.begin(), ports.end()).size(), 8);
  EXPECT_THAT(ports, testing::Each(AllOf(testing::Ge(10000), testing::Lt(20000))));
  EXPECT_NE(ports, coordinator_ports(42, 1));
}

TEST(Devices, AreCountedAsCudaDoes) {
  EXPECT_EQ(visible_gpus({}), std::nullopt);
  EXPECT_EQ(visible_gpus({{"ROCR_VISIBLE_DEVICES", "1"}}), 1);
  const std::map<std::string, int> cases{
      {"", 0}, {"NoDevFiles", 0}, {"3,2,1,0", 4}, {"0,-1,1", 1}, {"GPU-a1,MIG-b2", 2}};
  for (const auto& [list, count] : cases)
    EXPECT_EQ(visible_gpus({{"CUDA_VISIBLE_DEVICES", list}}), count) << list;
}

TEST(Devices, AreNeverPastTheLast) {
  const Layout rank{.local_rank = 5, .local_world_size = 8};
  const auto tasks = [](Env more) {
    more["SLURM_STEP_TASKS_PER_NODE"] = "8";
    return more;
  };
  EXPECT_EQ(pick_gpu(rank, 8, tasks({}), false), 5);
  EXPECT_EQ(pick_gpu(rank, 1, tasks({}), false), 0);
  EXPECT_EQ(pick_gpu(rank, 4, tasks({}), true), 1);
  EXPECT_THAT(error_of([&] { pick_gpu(rank, 4, tasks({{"SLURM_GPU_BIND", "closest"}}), false); }),
              HasSubstr("8 ranks, but only 4 GPUs"));
  EXPECT_THROW(pick_gpu(rank, 1, tasks({{"SLURM_GPUS_ON_NODE", "1"}}), false), UsageError);
  EXPECT_THROW(pick_gpu(rank, 1, {{"SLURM_STEP_TASKS_PER_NODE", "1"}, {"SLURM_GPUS_PER_TASK", "1"}}, false),
               UsageError);
}

TEST(Devices, TooFewFailWithBothCounts) {
  const Env bound{{"SLURM_STEP_TASKS_PER_NODE", "4"}, {"SLURM_GPUS_PER_TASK", "1"}};
  EXPECT_THAT(error_of<Error>([] { check_gpu_count(4, 2, {}); }),
              HasSubstr("asks for 4 GPUs on each node, but finds 2"));
  EXPECT_THROW(check_gpu_count(4, 0, bound), Error);
  EXPECT_NO_THROW(check_gpu_count(4, 1, bound));
}

}  // namespace
}  // namespace run::layout
