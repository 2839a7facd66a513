#include "plan/job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/signals.hpp"
#include "config/after.hpp"
#include "plan/node_counts.hpp"
#include "plan/setup.hpp"

namespace run::plan {
namespace {

using config::Config;

constexpr std::string_view kSbatchArgs = "slurm.sbatch_args";
constexpr std::string_view kSrunArgs = "slurm.srun_args";

// A Slurm option that a config key controls. The user may pass the option directly only if the key is
// optional and unset.
struct ControlledOption {
  std::string_view option;
  std::string_view key;
  bool optional = true;
};
constexpr auto kControlled = std::to_array<ControlledOption>({
    {"job-name", "run.name", false},
    {"nodes", "resources.nodes", false},
    {"ntasks", "resources.ranks_per_node", false},
    {"ntasks-per-node", "resources.ranks_per_node", false},
    {"cpus-per-task", "resources.cpus_per_rank", false},
    {"time", "resources.time"},
    {"time-min", "resources.min_time"},
    {"mem", "resources.memory"},
    {"mem", "resources.memory_per_gpu"},
    {"mem-per-cpu", "resources.memory"},
    {"mem-per-cpu", "resources.memory_per_gpu"},
    {"mem-per-gpu", "resources.memory"},
    {"mem-per-gpu", "resources.memory_per_gpu"},
});

// Keys of [slurm] that are sbatch options of the same name.
constexpr std::array kPassedOn{"partition",   "account",  "qos",    "constraint",
                               "reservation", "nodelist", "exclude"};

// Options that would separate the job from its run folder, or hide the job id that sbatch prints.
constexpr auto kReserved = std::to_array<std::string_view>(
    {"output", "error", "open-mode", "chdir", "array", "wrap", "wait", "-W", "quiet", "-Q", "test-only"});

bool asks_for_gpus(const Option& option) {
  return option.name == "gpus" || option.name.starts_with("gpus-per-") ||
         ((option.name == "gres" || option.name == "tres-per-task") &&
          contains(option.value.value_or(""), "gpu"));
}

void check_user_option(const Config& config, std::string_view list, const Option& option) {
  const bool for_sbatch = list == kSbatchArgs;
  const std::string shown = fmt::format("{} has {}", list, option.words().front());
  const auto check = [&](const ControlledOption& controlled) {
    if (controlled.option != option.name) return;
    if (!controlled.optional && (for_sbatch || option.name.starts_with('n'))) {
      config.reject(list, fmt::format("{}, which {} decides", shown, controlled.key),
                    fmt::format("set {} instead", controlled.key));
    }
    if (for_sbatch && config.has(controlled.key)) {
      config.reject(list, fmt::format("{}, but {} is set too", shown, controlled.key), "keep one of the two");
    }
  };
  std::ranges::for_each(kControlled, check);
  for (const char* name : kPassedOn) check({name, std::string("slurm.") + name});
  const Strings exported = split(option.value.value_or(""), ',');
  for (const std::string& name : option.name == "export" ? config.list("run.require_env") : Strings()) {
    if (exported.front() == "ALL" || has(exported, name)) continue;
    config.reject(
        "run.require_env", fmt::format("{}, which keeps {} from the job", shown, name),
        fmt::format("use --export={}, or load it in setup.job and drop it from run.require_env", name));
  }
  if (for_sbatch && std::ranges::find(kReserved, option.name) != kReserved.end()) {
    config.reject(list, shown + ", which run cannot work with",
                  "remove it; logs go to the run folder, --wait waits, and [sweep] makes an array");
  }
}

void add_gpus(const Config& config, const Options& user_sbatch, int64_t tasks, Options& sbatch) {
  const int gpus = config.count("resources.gpus_per_node");
  const bool asked_otherwise = std::ranges::any_of(user_sbatch, asks_for_gpus);
  if (gpus == 0 && asked_otherwise && config.uses_recipe() && config.text("train.device") == "auto") {
    config.reject(kSbatchArgs, "slurm.sbatch_args asks for GPUs, but resources.gpus_per_node is 0",
                  "set it to the number on each node, so that every rank gets one");
  }
  if (gpus == 0 || asked_otherwise) return;
  const auto type = config.find<std::string>("resources.gpu_type");
  const auto amount = [&](int64_t count) {
    return type ? fmt::format("{}:{}", *type, count) : std::to_string(count);
  };
  const std::string form = config.text("slurm.gpu_request");
  // The default is per node, since GPUs bound to tasks cannot reach each other directly.
  if (form == "per-node") sbatch.push_back({"gpus-per-node", amount(gpus)});
  if (form == "gres") sbatch.push_back({"gres", "gpu:" + amount(gpus)});
  if (form != "per-task") return;
  if (gpus % tasks != 0) {
    config.reject(
        "slurm.gpu_request",
        fmt::format("{} cannot be asked for per task with {} tasks on a node", count_of(gpus, "GPU"), tasks),
        "make resources.gpus_per_node a multiple of resources.ranks_per_node");
  }
  sbatch.push_back({"gpus-per-task", amount(gpus / tasks)});
}

std::string slurm_time(const Config& config, const char* key) {
  if (config.text(key) == "unlimited") return "UNLIMITED";
  const Duration time = config.duration(key);
  const int64_t minutes = std::chrono::ceil<std::chrono::minutes>(time).count();
  const std::string clock = fmt::format("{:02}:{:02}:00", minutes / 60 % 24, minutes % 60);
  return minutes >= 1440 ? fmt::format("{}-{}", minutes / 1440, clock) : clock;
}

std::string slurm_size(int64_t bytes) {
  const int64_t megabytes = (bytes + (1 << 20) - 1) >> 20;
  if (megabytes == 0) return "0";
  return megabytes % 1024 == 0 ? fmt::format("{}G", megabytes / 1024) : fmt::format("{}M", megabytes);
}

// Slurm gives a job no more nodes than it has tasks, and counts those for the fewest nodes of a range. So a
// range asks for each node's CPUs instead, and only srun names the tasks.
Options nodes_and_tasks(const Config& config, Options tasks) {
  const NodeCounts counts = NodeCounts::of(config);
  const int64_t most = config.integer("resources.nodes") + config.integer("resources.spare_nodes");
  if (!counts.can_shrink()) {
    tasks.insert(tasks.begin(), {"nodes", std::to_string(most)});
    return tasks;
  }
  const auto per_rank = config.find<int64_t>("resources.cpus_per_rank");
  tasks.front() = {"mincpus",
                   std::to_string(per_rank ? *per_rank * config.ranks_per_node() : config.tasks_per_node())};
  tasks.insert(tasks.begin(), {"nodes", fmt::format("{}-{}", counts.fewest(), most)});
  return tasks;
}

// Escapes a path for --output, which treats % as special.
std::string log_pattern(const Config& config, const std::string& path) {
  if (contains(path, "\\")) {
    config.reject(contains(config.text("run.name"), "\\") ? "run.name" : "run.root",
                  "Slurm cannot write a log to a path with a backslash: " + path,
                  "choose another run.name or run.root");
  }
  return replace_all(path, "%", "%%");
}

}  // namespace

std::optional<std::string> own_option(const Config& config, std::string_view name) {
  std::optional<std::string> value;
  for (const Option& option :
       read_options(config, kSbatchArgs, Placeholders(config, {{"run_dir", ""}, {"run_id", ""}}))) {
    if (option.name == name) value = option.value.value_or("");
  }
  return value;
}

bool has_own_option(const Config& config, std::string_view name) {
  return own_option(config, name).has_value();
}

int warning_signal(const Config& config) {
  const std::string request = own_option(config, "signal").value_or("");  // [R|B:]signal[@seconds]
  return signal_named(upper(split(split(request, ':').back(), '@').front()));
}

Job plan_job(const Config& config, const JobPaths& paths) {
  const Placeholders placeholders(config, {{"run_dir", paths.run_dir}, {"run_id", paths.run_id}});
  const Options user_sbatch = read_options(config, kSbatchArgs, placeholders);
  const Options user_srun = read_options(config, kSrunArgs, placeholders);
  for (const Option& option : user_sbatch) check_user_option(config, kSbatchArgs, option);
  for (const Option& option : user_srun) check_user_option(config, kSrunArgs, option);
  for (const std::string path : {paths.cwd, paths.run_dir}) {
    if (has_control_chars(path) || !is_utf8(path))
      throw UsageError("the path " + path + " is not plain UTF-8 text", "rename the folder");
  }

  const int64_t nodes = config.integer("resources.nodes");
  const int64_t tasks = config.tasks_per_node();
  Options shape{{"ntasks-per-node", std::to_string(tasks)}};
  // srun does not inherit --cpus-per-task in Slurm 22.05 and 23.02.
  if (const auto cpus = config.find<int64_t>("resources.cpus_per_rank")) {
    shape.push_back({"cpus-per-task", std::to_string(*cpus * config.ranks_per_node() / tasks)});
  }

  Options sbatch{{"job-name", config.text("run.name")}};
  std::ranges::move(nodes_and_tasks(config, shape), std::back_inserter(sbatch));
  add_gpus(config, user_sbatch, tasks, sbatch);
  if (config.has("resources.memory")) sbatch.push_back({"mem", slurm_size(config.bytes("resources.memory"))});
  if (config.has("resources.memory_per_gpu")) {
    sbatch.push_back({"mem-per-gpu", slurm_size(config.bytes("resources.memory_per_gpu"))});
  }
  if (config.has("resources.time")) sbatch.push_back({"time", slurm_time(config, "resources.time")});
  if (config.has("resources.min_time"))
    sbatch.push_back({"time-min", slurm_time(config, "resources.min_time")});
  for (const char* name : kPassedOn) {
    const std::string key = std::string("slurm.") + name;
    if (config.has(key)) sbatch.push_back({name, placeholders.fill(config.text(key), key)});
  }
  // After a requeue, a program that cannot resume would train from the beginning again. So it gets
  // --no-requeue, which the supervisor lifts if the program turns out to use the client.
  if (!has_own_option(config, "requeue") && !has_own_option(config, "no-requeue"))
    sbatch.push_back({config.resumable() == true ? "requeue" : "no-requeue"});
  if (outlives_lost_node(config)) sbatch.push_back({"no-kill"});
  sbatch.insert(sbatch.end(),
                {{"chdir", paths.cwd}, {"output", log_pattern(config, paths.log)}, {"open-mode", "append"}});
  if (!has_own_option(config, "comment"))
    sbatch.push_back({"comment", std::string(kIdComment) + paths.run_id});
  sbatch.insert(sbatch.end(), user_sbatch.begin(), user_sbatch.end());

  for (const Option& option : sbatch) {
    if (has_control_chars(option.value.value_or("")))
      throw UsageError("--" + option.name + " would hold a line break", "remove it from [params]");
  }

  Options srun{{"nodes", std::to_string(nodes)}, {"ntasks", std::to_string(nodes * tasks)}};
  srun.insert(srun.end(), shape.begin(), shape.end());
  // Override a cluster's defaults, which may hide the environment from job steps, or end a job step when its
  // first task ends.
  srun.insert(srun.end(), {{"export", "ALL"}, {"kill-on-bad-exit", "1"}, {"wait", "0"}});
  if (outlives_lost_node(config))
    srun.push_back({"no-kill", "off"});  // a lost node must end the job step, not the job
  srun.insert(srun.end(), user_srun.begin(), user_srun.end());
  return {paths.run_dir,
          std::move(sbatch),
          std::move(srun),
          job_setup(config, paths.run_dir, paths.run_id, /*local=*/false),
          paths.run_id,
          !has_own_option(config, "no-requeue"),
          config.has(config::kAfterRunDir)};
}

}  // namespace run::plan
