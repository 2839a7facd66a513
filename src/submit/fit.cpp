#include "submit/fit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "plan/job.hpp"
#include "plan/node_counts.hpp"

namespace run::submit {
namespace {

using config::Config;
using slurm::NodeKind;
using slurm::Partition;

Finding time_fit(const Config& config, const Partition& partition) {
  const auto& most = partition.max_time;
  const std::string limit = partition.name + (most ? " allows " + format_duration(*most) : " has no limit");
  if (!config.has("resources.time")) return {"time", Severity::kOk, "the partition's default; " + limit};
  const std::string asked = fmt::format("{} asked for; {}", config.text("resources.time"), limit);
  if (!most || config.limit("resources.time").value_or(Duration::max()) <= *most)
    return {"time", Severity::kOk, asked};
  // A QOS may lift the partition's limit.
  return {"time", config.has("slurm.qos") ? Severity::kWarning : Severity::kProblem, asked,
          lower_time_to(*most)};
}

// A resource that the job needs on each node.
struct Need {
  const char* check;
  int64_t amount;
  std::function<int64_t(const NodeKind&)> available;
  std::function<std::string(int64_t)> describe;
  std::string remedy;
};

std::vector<Need> needs_of(const Config& config, const Partition& partition) {
  const auto type = config.find<std::string>("resources.gpu_type");
  const int64_t gpus =
      config.text("slurm.gpu_request") == "none" ? 0 : config.integer("resources.gpus_per_node");
  Strings types;
  for (const NodeKind& kind : partition.kinds) {
    for (const auto& [name, count] : kind.gpus) {
      if (!name.empty() && !has(types, name)) types.push_back(name);
    }
  }
  std::string other_type;
  if (type && !has(types, *type))
    other_type = types.empty() ? "remove resources.gpu_type, "
                               : "set resources.gpu_type to one of " + join(types, ", ") + ", ";
  int64_t memory = config.has("resources.memory") ? config.bytes("resources.memory") : 0;
  if (config.has("resources.memory_per_gpu"))
    memory = std::min(config.bytes("resources.memory_per_gpu"), int64_t{1} << 50) * gpus;
  return {
      {"GPUs", gpus, [type](const NodeKind& kind) { return kind.gpu_count(type); },
       [type](int64_t count) { return count_of(count, type ? *type + " GPU" : "GPU"); },
       other_type.empty() ? "lower resources.gpus_per_node and use more nodes, " : other_type},
      {"CPUs", cpus_per_node(config), &NodeKind::cpus, [](int64_t count) { return count_of(count, "CPU"); },
       "lower resources.cpus_per_rank or resources.ranks_per_node, "},
      {"memory", memory, &NodeKind::memory,
       [](int64_t bytes) { return fmt::format("{:.4g}G", static_cast<double>(bytes) / 0x1p30); },
       "ask for less memory in [resources], "}};
}

std::optional<Finding> find_too_few_cpus(const Config& config, const Partition& partition) {
  const NodeKind* kind = partition.gpu_kind(config.find<std::string>("resources.gpu_type"));
  if (kind == nullptr || !leaves_cpus_to_slurm(config)) return std::nullopt;
  const int64_t gpus = std::min(config.integer("resources.gpus_per_node"), kind->gpu_count());
  const int64_t share = kind->cpus_per_gpu() * gpus / config.ranks_per_node();
  if (share * config.ranks_per_node() <= config.tasks_per_node()) return std::nullopt;
  return Finding{
      "CPUs", Severity::kWarning,
      fmt::format("resources.cpus_per_rank is not set, so unless the cluster has another default, {}",
                  config.tasks_per_node() < config.ranks_per_node()
                      ? "a node's ranks and their data loaders share one CPU"
                      : "each rank and its data loaders get one CPU"),
      fmt::format("set resources.cpus_per_rank = {}, a rank's fair share of a node of {}", share,
                  partition.name)};
}

Findings fit_of(const Config& config, const Partition& partition) {
  Findings findings{{"partition", Severity::kOk, partition.name + ": " + partition.describe()},
                    time_fit(config, partition)};
  if (!partition.is_up)
    findings.front() = {"partition", Severity::kProblem, partition.name + " is not up",
                        "wait, or change slurm.partition"};
  std::vector<NodeKind> kinds = partition.kinds;
  for (const Need& need : needs_of(config, partition)) {
    if (need.amount == 0 || kinds.empty()) continue;
    const int64_t most = need.available(std::ranges::max(kinds, {}, need.available));
    const bool fits = most >= need.amount;
    findings.push_back({need.check, fits ? Severity::kOk : Severity::kProblem,
                        fmt::format("{} on each node; {} has up to {}", need.describe(need.amount),
                                    partition.name, need.describe(most)),
                        fits ? "" : need.remedy + "or change slurm.partition"});
    if (fits) std::erase_if(kinds, [&](const NodeKind& kind) { return need.available(kind) < need.amount; });
  }
  if (const auto finding = find_too_few_cpus(config, partition)) {
    std::erase_if(findings,
                  [](const Finding& one) { return one.check == "CPUs" && one.severity == Severity::kOk; });
    findings.push_back(*finding);
  }
  int64_t fitting = 0;
  for (const NodeKind& kind : kinds) fitting += kind.count;
  const int64_t most = std::min(fitting, partition.max_nodes.value_or(fitting));
  const int64_t nodes = config.integer("resources.nodes") + config.integer("resources.spare_nodes");
  const plan::NodeCounts counts = plan::NodeCounts::of(config);
  const int64_t fewest = counts.can_shrink() ? static_cast<int64_t>(counts.fewest()) : nodes;
  const bool fits = fewest <= most && nodes >= partition.min_nodes;
  findings.push_back(
      {"nodes", fits ? Severity::kOk : Severity::kProblem,
       fmt::format("{}{} asked for; {} can give one job {} to {} suitable nodes",
                   fewest < nodes ? fmt::format("{} to ", fewest) : "", count_of(nodes, "node"),
                   partition.name, std::max<int64_t>(1, partition.min_nodes), most),
       fits ? "" : "change resources.nodes or resources.spare_nodes, or slurm.partition"});
  return findings;
}

}  // namespace

std::string lower_time_to(Duration most) {
  return fmt::format("set resources.time = \"{}\": a resumable run is requeued as often as it needs",
                     format_duration(most));
}

int64_t cpus_per_node(const Config& config) {
  const auto per_rank = config.find<int64_t>("resources.cpus_per_rank");
  return per_rank ? *per_rank * config.ranks_per_node() : config.tasks_per_node();
}

bool leaves_cpus_to_slurm(const Config& config) {
  return config.count("resources.gpus_per_node") > 0 && config.text("slurm.gpu_request") != "none" &&
         !config.has("resources.cpus_per_rank") && !plan::has_own_option(config, "exclusive") &&
         !plan::has_own_option(config, "cpus-per-gpu");
}

std::string requested(const std::string& option, const Config& config, const Env& env) {
  const plan::Options request = plan::plan_job(config, {}).sbatch;
  const auto named = std::ranges::find(request, option, &plan::Option::name);
  return (named != request.end() ? named->value : lookup(env, "SBATCH_" + upper(option))).value_or("");
}

std::string partition_of(const Config& config, const Env& env) { return requested("partition", config, env); }

Findings check_fit(const Config& config, const std::string& partition,
                   const std::vector<Partition>& partitions) {
  Strings names;
  for (const Partition& one : partitions) names.push_back(one.name);
  std::vector<Findings> choices;
  for (const std::string& name : split(partition, ',')) {
    const auto found = std::ranges::find_if(
        partitions, [&](const Partition& one) { return name.empty() ? one.is_default : one.name == name; });
    if (found == partitions.end()) {
      // If the job names no partition, the site's submit filter may choose one.
      return {{"partition", name.empty() ? Severity::kWarning : Severity::kProblem,
               name.empty() ? "the config names no partition, and the cluster has no default"
                            : "there is no partition " + name,
               "set slurm.partition to one of " + join(names, ", ")}};
    }
    choices.push_back(fit_of(config, *found));
  }
  return std::ranges::min(choices, {}, [](const Findings& findings) {
    return std::ranges::count(findings, Severity::kProblem, &Finding::severity);
  });
}

}  // namespace run::submit
