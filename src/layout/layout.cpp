#include "layout/layout.hpp"

#include <fmt/format.h>

#include <array>
#include <numeric>

#include "base/error.hpp"
#include "layout/hostlist.hpp"
#include "layout/ports.hpp"

namespace run::layout {
namespace {

constexpr int64_t kMaxRanks = int64_t{1} << 24;
constexpr int64_t kLastOrdinaryStep = 0xfffffff0;  // the batch, extern and interactive steps have higher ids
constexpr const char* kStaleHint =
    "unset the variables left over from an outer job or shell, and let one launcher set them all";

// Reads environment variables. Every error names the variables and their values. `because` is the variable
// whose presence makes `name` required.
struct Reader {
  const Env& env;

  bool has(std::string_view name) const { return lookup(env, name).has_value(); }

  std::string shown(std::string_view name) const {
    return fmt::format("{}={:.80}", name, lookup(env, name).value_or(""));
  }

  std::string text(std::string_view name, std::string_view because) const {
    if (const auto value = lookup(env, name)) return *value;
    throw UsageError(fmt::format("{} is set, but {} is not", shown(because), name), kStaleHint);
  }

  std::optional<int64_t> find(std::string_view name, int64_t min, int64_t max) const {
    const auto value = lookup(env, name);
    if (!value) return std::nullopt;
    const auto number = parse_count(trim(*value));
    if (number && *number >= min && *number <= max) return number;
    throw UsageError(fmt::format("{} is not a number from {} to {}", shown(name), min, max),
                     "correct it or unset it");
  }

  int count(std::string_view name, int fallback, int min = 0) const {
    return static_cast<int>(find(name, min, kMaxRanks).value_or(fallback));
  }

  int required(std::string_view name, std::string_view because, int min = 0) const {
    text(name, because);
    return count(name, 0, min);
  }

  template <typename Parse>
  auto list(std::string_view name, std::string_view because, Parse parse) const {
    const std::string value = text(name, because);
    try {
      return parse(value);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("cannot read {}: {}", shown(name), error.what()), kStaleHint);
    }
  }

  void agree(bool holds, std::string_view one, std::string_view other) const {
    if (!holds) throw UsageError(fmt::format("{} contradicts {}", shown(one), shown(other)), kStaleHint);
  }
};

std::optional<uint32_t> job_number(const Reader& in) {
  return in.find(in.has("SLURM_JOB_ID") ? "SLURM_JOB_ID" : "SLURM_JOBID", 0, UINT32_MAX);
}

const char* step_variable(const Reader& in) {
  return in.has("SLURM_STEPID") && !in.has("SLURM_STEP_ID") ? "SLURM_STEPID" : "SLURM_STEP_ID";
}

// Whether srun started this process. The batch shell has SLURM_PROCID too, so only the job step's variables
// show that.
bool in_step(const Reader& in) {
  const auto step = lookup(in.env, step_variable(in));
  if (!step) return in.has("SLURM_STEP_NODELIST");
  return !step->starts_with('-') && in.find(step_variable(in), 0, UINT32_MAX) <= kLastOrdinaryStep;
}

void read_step(const Reader& in, Layout& layout) {
  constexpr const char* kHosts = "SLURM_STEP_NODELIST";
  constexpr const char* kCounts = "SLURM_STEP_TASKS_PER_NODE";
  const char* because = in.has(kHosts) ? kHosts : step_variable(in);
  layout.launcher = Launcher::kSlurm;
  layout.step = in.find(step_variable(in), 0, UINT32_MAX);
  layout.hosts = in.list(kHosts, because, expand_hosts);
  layout.tasks_per_node = in.list(kCounts, because, expand_counts);
  const auto nodes = static_cast<int>(layout.hosts.size());
  const int64_t tasks =
      std::accumulate(layout.tasks_per_node.begin(), layout.tasks_per_node.end(), int64_t{0});
  in.agree(layout.hosts.size() == layout.tasks_per_node.size() && tasks <= kMaxRanks, kCounts, kHosts);
  layout.world_size = static_cast<int>(tasks);
  in.agree(in.count("SLURM_STEP_NUM_NODES", nodes) == nodes, "SLURM_STEP_NUM_NODES", kHosts);
  in.agree(in.count("SLURM_STEP_NUM_TASKS", layout.world_size) == tasks, "SLURM_STEP_NUM_TASKS", kCounts);

  layout.rank = in.required("SLURM_PROCID", because);
  layout.node_rank = in.required("SLURM_NODEID", because);
  layout.local_rank = in.required("SLURM_LOCALID", because);
  in.agree(layout.rank < layout.world_size, "SLURM_PROCID", kCounts);
  in.agree(layout.node_rank < nodes, "SLURM_NODEID", kHosts);
  layout.local_world_size = layout.tasks_per_node[static_cast<size_t>(layout.node_rank)];
  in.agree(layout.local_rank < layout.local_world_size, "SLURM_LOCALID", kCounts);
  layout.master_addr = layout.hosts.front();
  // Some container hooks copy Slurm's values into these.
  in.agree(in.count("RANK", layout.rank) == layout.rank, "RANK", "SLURM_PROCID");
  in.agree(in.count("WORLD_SIZE", layout.world_size) == layout.world_size, "WORLD_SIZE", kCounts);
}

struct RankVariables {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};
constexpr RankVariables kTorch{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"};
constexpr RankVariables kOpenMpi{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                                 "OMPI_COMM_WORLD_LOCAL_SIZE"};
constexpr RankVariables kHydra{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID",
                               "MPI_LOCALNRANKS"};  // MPICH and Intel MPI
constexpr RankVariables kPmi{"PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"};

void read_ranks(const Reader& in, const RankVariables& names, std::string_view because, Layout& layout) {
  layout.rank = in.required(names.rank, because);
  layout.world_size = in.required(names.size, because, 1);
  in.agree(layout.rank < layout.world_size, names.rank, names.size);
  layout.local_rank = in.count(names.local_rank, 0);
  layout.local_world_size = in.count(names.local_size, layout.local_rank + 1, 1);
  layout.local_size_known = in.has(names.local_size);
  in.agree(layout.local_rank < layout.world_size, names.local_rank, names.size);
  in.agree(layout.local_rank < layout.local_world_size, names.local_rank, names.local_size);
  in.agree(layout.local_world_size <= layout.world_size, names.local_size, names.size);
  layout.hosts.clear();
  layout.tasks_per_node.clear();
}

// The variables of the MPI launcher that started this process; null if none did.
const RankVariables* mpi_variables(const Reader& in) {
  if (in.has(kOpenMpi.rank)) return &kOpenMpi;
  if (in.has(kHydra.local_rank)) return &kHydra;
  // srun sets these two as well, to its own values.
  const bool from_srun = in_step(in) && lookup(in.env, kPmi.rank) == lookup(in.env, "SLURM_PROCID");
  return in.has(kPmi.rank) && !from_srun ? &kPmi : nullptr;
}

// Whether mpirun started this process from inside one of run's ranks. The worker has then set torchrun's
// variables, but the MPI variables are the ones that apply.
bool mpi_inside_our_rank(const Reader& in) {
  const auto dir = lookup(in.env, "RUN_DIR");
  const bool ours = dir && lookup(in.env, "TORCHELASTIC_RUN_ID")
                               .value_or("")
                               .ends_with(std::filesystem::path(*dir).filename().string());
  const RankVariables* names = ours ? mpi_variables(in) : nullptr;
  return names != nullptr && names != &kPmi && lookup(in.env, names->size) != lookup(in.env, "WORLD_SIZE");
}

void read_mpi(const Reader& in, const RankVariables& names, Layout& layout) {
  layout.launcher = Launcher::kMpi;
  read_ranks(in, names, in.has(names.rank) ? names.rank : names.local_rank, layout);
  // No MPI launcher reports the node rank. This formula is right if the ranks are placed in equal blocks.
  layout.node_rank = layout.rank / layout.local_world_size;
  if (!layout.on_one_node()) layout.master_addr.clear();
}

void read_torch(const Reader& in, Launcher launcher, Layout& layout) {
  layout.launcher = launcher;
  const char* given = in.has("RANK") ? "RANK" : "WORLD_SIZE";
  read_ranks(in, kTorch, in.has(given) ? given : "TORCHELASTIC_RUN_ID", layout);
  layout.node_rank = in.count("GROUP_RANK", in.count("NODE_RANK", 0));
  if (layout.world_size > 1) layout.master_addr = in.text("MASTER_ADDR", "WORLD_SIZE");
}

}  // namespace

std::string_view name_of(Launcher launcher) {
  constexpr std::array kNames{"torchelastic", "mpi", "slurm", "manual", "single"};  // in the enum's order
  return kNames.at(static_cast<size_t>(launcher));
}

std::optional<std::string> job_id(const Env& env) {
  const auto array = lookup(env, "SLURM_ARRAY_JOB_ID");
  const auto task = lookup(env, "SLURM_ARRAY_TASK_ID");
  if (array && task) return *array + "_" + *task;
  const auto job = job_number({env});
  return job ? std::optional(std::to_string(*job)) : std::nullopt;
}

Layout single(const Env& env) {
  const Reader in{env};
  Layout layout{.job = job_number(in), .job_id = job_id(env), .hosts = {"localhost"}, .tasks_per_node = {1}};
  const auto given = in.find("MASTER_PORT", 1, UINT16_MAX);
  layout.master_port = given ? static_cast<int>(*given) : master_port(layout.job.value_or(0));
  layout.master_port_given = given.has_value();
  return layout;
}

Layout detect(const Env& env) {
  const Reader in{env};
  Layout layout = single(env);
  if (in.has("TORCHELASTIC_RUN_ID") && !mpi_inside_our_rank(in)) {
    read_torch(in, Launcher::kTorchElastic, layout);
  } else if (const RankVariables* names = mpi_variables(in)) {
    read_mpi(in, *names, layout);
  } else if (in_step(in)) {
    read_step(in, layout);
  } else if (in.has("RANK") ||
             (in.has("WORLD_SIZE") && !layout.job)) {  // a batch script may export WORLD_SIZE for srun
    read_torch(in, Launcher::kManual, layout);
  }
  layout.master_addr = without_brackets(lookup(env, "MASTER_ADDR").value_or(layout.master_addr));
  return layout;
}

Layout by_hand(const Env& env, int node_rank, int nodes, const std::string& master_addr) {
  Layout layout = single(env);
  layout.launcher = Launcher::kManual;
  layout.hosts.clear();
  for (int node = 0; node < nodes; ++node) layout.hosts.push_back(fmt::format("node {}", node));
  layout.tasks_per_node.assign(layout.hosts.size(), 1);
  layout.rank = layout.node_rank = node_rank;
  layout.world_size = nodes;
  layout.master_addr = without_brackets(master_addr);
  return layout;
}

std::string host_of(const Layout& task) {
  return task.launcher == Launcher::kSlurm ? task.hosts.at(static_cast<size_t>(task.node_rank)) : host_name();
}

std::string without_brackets(const std::string& address) {
  return address.starts_with('[') && address.ends_with(']') ? address.substr(1, address.size() - 2) : address;
}

Layout rank_within(const Layout& task, int ranks_per_task, int index) {
  Layout rank = task;
  rank.rank = (task.rank * ranks_per_task) + index;
  rank.world_size = task.world_size * ranks_per_task;
  rank.local_rank = (task.local_rank * ranks_per_task) + index;
  rank.local_world_size = task.local_world_size * ranks_per_task;
  return rank;
}

}  // namespace run::layout
