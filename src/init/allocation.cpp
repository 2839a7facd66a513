#include "init/allocation.hpp"

namespace run::init {
namespace {

// No real count is larger than this, and the product of three such counts cannot overflow.
constexpr int64_t kMaxResourceCount = 1'000'000;

}  // namespace

bool Allocation::take(const std::string& name, const std::string& value) {
  if (has({"gres", "gpus", "gpus-per-node", "gpus-per-task"}, name)) return take_gpus(name, value);
  if (name == "tasks-per-node") return take("ntasks-per-node", value);
  const int64_t count = parse_count(value).value_or(0);
  if (!has({"nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu"}, name) ||
      count < 1 || count > kMaxResourceCount)
    return false;
  counts_[name] = count;
  return true;
}

// The value is [TYPE:]COUNT, or for --gres gpu[:TYPE][:COUNT].
bool Allocation::take_gpus(const std::string& name, const std::string& value) {
  Strings parts = split(value, ':');
  if (name == "gres") {
    if (parts.front() != "gpu") return false;
    parts.erase(parts.begin());
    if (parts.empty() || !parse_count(parts.back())) parts.emplace_back("1");
  }
  const auto count = parse_count(parts.back());
  if (!count || *count > kMaxResourceCount || parts.size() > 2 || contains(value, ",")) return false;
  if (parts.size() == 2) gpu_type_ = parts.front();
  counts_[name] = *count;
  return true;
}

std::optional<int64_t> Allocation::given(const std::string& name) const {
  const auto found = counts_.find(name);
  return found != counts_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<int64_t> Allocation::gpus_per_node() const {
  return given("gpus-per-node") ? given("gpus-per-node") : given("gres");
}

std::optional<int64_t> Allocation::fixed_nodes() const {
  if (given("nodes")) return given("nodes");
  const int64_t tasks = given("ntasks").value_or(0);
  const int64_t gpus = given("gpus").value_or(0);
  if (const auto most = given("ntasks-per-node"); most && tasks > 0) return divide_up(tasks, *most);
  if (const int64_t each = gpus_per_node().value_or(0); each > 0 && gpus > 0) return divide_up(gpus, each);
  return tasks > 1 || (tasks == 0 && gpus > 1) ? std::nullopt : std::optional<int64_t>(1);
}

int64_t Allocation::tasks() const {
  if (const auto tasks = given("ntasks")) return *tasks;
  if (const auto each = given("ntasks-per-node")) return *each * nodes();
  const int64_t gpus = given("gpus").value_or(gpus_per_node().value_or(0) * nodes());
  if (const auto each = given("ntasks-per-gpu"); each && gpus > 0) return *each * gpus;
  if (const int64_t each = given("gpus-per-task").value_or(0); each > 0 && given("gpus"))
    return std::max<int64_t>(1, gpus / each);
  return nodes();
}

int64_t Allocation::gpus() const {
  if (const auto gpus = given("gpus")) return *gpus;
  if (const auto each = gpus_per_node()) return *each * nodes();
  if (const auto sharing = given("ntasks-per-gpu")) return divide_up(tasks(), *sharing);
  return given("gpus-per-task").value_or(0) * tasks();
}

std::map<std::string, std::string> Allocation::variables() const {
  std::map<std::string, std::string> variables;
  const auto set = [&](const char* name, std::optional<int64_t> count, const std::string& type = "") {
    if (count) variables[name] = (type.empty() ? "" : type + ":") + std::to_string(*count);
  };
  const bool counts_tasks = given("ntasks") || given("ntasks-per-node");
  for (const char* name : {"SLURM_NNODES", "SLURM_JOB_NUM_NODES"}) set(name, nodes());
  for (const char* name : {"SLURM_NTASKS", "SLURM_NPROCS"})
    set(name, counts_tasks ? std::optional(tasks()) : std::nullopt);
  set("SLURM_NTASKS_PER_NODE", given("ntasks-per-node"));
  set("SLURM_CPUS_PER_TASK", given("cpus-per-task"));
  set("SLURM_GPUS", given("gpus"), gpu_type_);
  set("SLURM_GPUS_PER_NODE", given("gpus-per-node"), gpu_type_);
  set("SLURM_GPUS_PER_TASK", given("gpus-per-task"), gpu_type_);
  if (gpus() > 0 && gpus() % nodes() == 0) set("SLURM_GPUS_ON_NODE", gpus() / nodes());
  return variables;
}

}  // namespace run::init
