#include "init/starter.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "init/draft.hpp"

namespace run::init {
namespace {

using namespace std::chrono_literals;

const slurm::NodeKind* gpu_kind(const slurm::Partition& partition) {
  const auto kind =
      std::ranges::find_if(partition.kinds, [](const slurm::NodeKind& one) { return one.gpu_count() > 0; });
  return kind != partition.kinds.end() ? &*kind : nullptr;
}

void add_cluster(Draft& draft, const Surroundings& here) {
  constexpr size_t kShown = 8;
  const slurm::Partition& partition =
      *std::ranges::max_element(here.partitions, {}, [&](const slurm::Partition& one) {
        return std::tuple(one.name == here.own_partition, one.is_up, gpu_kind(one) != nullptr,
                          one.is_default);
      });
  if (const slurm::NodeKind* kind = gpu_kind(partition)) {
    const int64_t gpus = kind->gpu_count();
    draft.set("resources.gpus_per_node", 1, fmt::format("a rank for each; a node has {}", gpus));
    const std::string& type = kind->gpus.begin()->first;
    if (!type.empty()) draft.suggest("resources.gpu_type", type);
    draft.set("resources.cpus_per_rank", std::clamp<int64_t>(kind->cpus / gpus, 1, 8),
              fmt::format("a node has {}", kind->cpus));
    draft.suggest("resources.memory_per_gpu",
                  fmt::format("{}G", std::max<int64_t>(1, (kind->memory >> 30) / gpus)),
                  "a GPU's share of its node");
  } else {
    draft.suggest("resources.gpus_per_node", 1, "this cluster reports none");
  }
  draft.set("resources.time", format_duration(std::min<Duration>(4h, partition.max_time.value_or(4h))),
            "of one job" + (partition.max_time ? ", at most " + format_duration(*partition.max_time) : "") +
                "; a resumable run is requeued");
  for (size_t i = 0; i < std::min(kShown, here.partitions.size()); ++i)
    draft.remark("slurm", here.partitions[i].name + ": " + here.partitions[i].describe());
  if (here.partitions.size() > kShown) draft.remark("slurm", "sinfo lists the other partitions.");
  draft.set("slurm.partition", partition.name);
  if (partition.min_nodes > 1) draft.set("resources.nodes", partition.min_nodes, "the partition's minimum");
}

}  // namespace

std::string starter_config(const Surroundings& here) {
  Draft draft;
  draft.remark("",
               "Check this with `run doctor`, and start it with `run submit`. `run manual` has every key.");
  draft.set("run.name", to_run_name(here.folder));
  draft.set("run.command", Json::array({"python", here.script.empty() ? "train.py" : here.script}),
            "without torchrun; {run_dir} is the run's own folder");
  if (!has(here.already_set, "run.framework")) draft.set_framework();
  if (here.has_scratch && !has(here.already_set, "run.root"))
    draft.suggest("run.root", "$SCRATCH/runs", "in place of ./runs");
  draft.set("resources.nodes", 1);
  if (here.partitions.empty()) {
    draft.suggest("resources.gpus_per_node", 4, "a rank for each");
    draft.set("resources.time", "4h", "of one job; a resumable run is requeued");
    draft.suggest("slurm.partition", "gpu");
  } else {
    add_cluster(draft, here);
  }
  if (!here.accounts.empty() && !has(here.already_set, "slurm.account")) {
    const Strings others(here.accounts.begin() + 1, here.accounts.end());
    draft.set("slurm.account", here.accounts.front(),
              others.empty() ? "" : "you also have " + join(others, ", "));
  }
  draft.suggest("setup.job", Json::array({"source .venv/bin/activate"}), "lines of bash, before the program");
  draft.suggest_recovery();
  return draft.toml();
}

}  // namespace run::init
