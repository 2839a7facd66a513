#include "init/starter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "init/draft.hpp"

namespace run::init {
namespace {

using namespace std::chrono_literals;

constexpr size_t kShown = 8;  // partitions, and QOS

const slurm::Partition* choose_partition(const Surroundings& here) {
  const auto best = std::ranges::max_element(here.partitions, {}, [&](const slurm::Partition& one) {
    const bool may_use = here.accounting.find(here.own_account, one.name) != nullptr;
    return std::tuple(one.name == here.own_partition, one.is_up, may_use, one.gpu_kind() != nullptr,
                      one.is_default);
  });
  return best != here.partitions.end() ? &*best : nullptr;
}

void add_share_of_node(Draft& draft, const slurm::NodeKind& kind, const Strings& already_set) {
  draft.set("resources.gpus_per_node", 1, fmt::format("a rank for each; a node has {}", kind.gpu_count()));
  const std::string& type = kind.gpus.begin()->first;
  if (!type.empty()) draft.suggest("resources.gpu_type", type);
  draft.set("resources.cpus_per_rank", kind.cpus_per_gpu(),
            fmt::format("a GPU's share of a node's {}", kind.cpus));
  const int64_t megabytes = kind.memory_per_gpu() >> 20;
  if (megabytes == 0 || has(already_set, "resources.memory")) return;  // Slurm may not know the nodes' memory
  draft.set("resources.memory_per_gpu",
            megabytes / 1024 < 16 ? fmt::format("{}M", megabytes) : fmt::format("{}G", megabytes / 1024),
            "its share of the memory; remove this if your cluster refuses it");
}

void add_partition(Draft& draft, const slurm::Partition& partition, const Surroundings& here) {
  if (const slurm::NodeKind* kind = partition.gpu_kind()) {
    add_share_of_node(draft, *kind, here.already_set);
  } else {
    draft.suggest("resources.gpus_per_node", 1, "this cluster reports none");
  }
  for (size_t i = 0; i < std::min(kShown, here.partitions.size()); ++i)
    draft.remark("slurm", here.partitions[i].name + ": " + here.partitions[i].describe());
  if (here.partitions.size() > kShown) draft.remark("slurm", "sinfo lists the other partitions.");
  draft.set("slurm.partition", partition.name);
  if (partition.min_nodes > 1) draft.set("resources.nodes", partition.min_nodes, "the partition's minimum");
}

void add_account(Draft& draft, const slurm::Association& association, const Surroundings& here) {
  Strings others = here.accounting.accounts();
  std::erase(others, association.account);
  if (here.own_account.empty())
    draft.set("slurm.account", association.account,
              others.empty() ? "" : "you also have " + join(others, ", "));
  for (const std::string& qos : association.qos | std::views::take(kShown))
    draft.remark("slurm", fmt::format("QOS {}: {}", qos, here.accounting.describe(association, qos)));
  if (association.qos.size() > 1 && here.own_qos.empty()) draft.suggest("slurm.qos", association.qos.front());
}

void add_cluster(Draft& draft, const Surroundings& here) {
  std::optional<Duration> longest;
  const slurm::Partition* partition = choose_partition(here);
  if (partition != nullptr) {
    add_partition(draft, *partition, here);
    longest = partition->max_time;
  } else {
    draft.suggest("resources.gpus_per_node", 4, "a rank for each");
    draft.suggest("slurm.partition", "gpu");
  }
  if (const auto* association =
          here.accounting.find(here.own_account, partition != nullptr ? partition->name : "")) {
    add_account(draft, *association, here);
    const auto allowed = here.accounting.limits_of(*association, here.own_qos).time;
    if (allowed) longest = std::min(*allowed, longest.value_or(*allowed));
  }
  draft.set("resources.time", format_duration(std::min<Duration>(4h, longest.value_or(4h))),
            "of one job" + (longest ? ", at most " + format_duration(*longest) : "") +
                "; a resumable run is requeued");
}

}  // namespace

std::string starter_config(const Surroundings& here) {
  Draft draft;
  draft.remark(
      "",
      "Check this with `run doctor FILE`, and start it with `run submit FILE`. `run manual` has every key.");
  draft.set("run.name", to_run_name(here.folder));
  draft.set("run.command", Json::array({"python", here.script.empty() ? "train.py" : here.script}),
            "without torchrun; {run_dir} is the run's own folder");
  if (!has(here.already_set, "run.framework")) draft.set_framework();
  if (here.has_scratch && !has(here.already_set, "run.root"))
    draft.suggest("run.root", "$SCRATCH/runs", "in place of ./runs");
  draft.set("resources.nodes", 1);
  add_cluster(draft, here);
  draft.suggest("setup.job", Json::array({"source .venv/bin/activate"}), "lines of bash, before the program");
  if (!has(here.already_set, "recovery.setup_timeout"))
    draft.set("recovery.setup_timeout", "1h", "for the lines of [setup]");
  draft.suggest_recovery();
  return draft.toml();
}

}  // namespace run::init
