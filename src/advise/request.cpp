#include "advise/request.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.hpp"

namespace run::advise {
namespace {

std::string shown(const plan::Option& option) { return join(option.words(), " "); }

std::optional<std::string> time_from(const std::string& text) {
  if (has({"0", "-1", "unlimited", "infinite"}, lower(text))) return "unlimited";
  const auto time = parse_slurm_time(text);
  if (!time) return std::nullopt;
  return *time == Duration::zero() ? "unlimited" : format_duration(*time);
}

std::optional<std::string> size_from(const std::string& text) {
  const std::string size = parse_count(text) > 0 ? text + "M" : text;
  return parse_size(size) ? std::optional(size) : std::nullopt;
}

plan::Options options_in(const Words& words) {
  plan::Options options;
  for (const Word& word : words) {
    if (word.text.size() > 1 && word.text.starts_with('-')) {
      options.push_back(plan::read_option(word.text));
    } else if (!options.empty() && !options.back().value) {
      options.back().value = word.text;
    } else {
      return {};
    }
  }
  return options;
}

// A directive has no operators: a constraint may hold & and |.
Words directive_words(std::string_view text) {
  std::string escaped;
  char quote = 0;
  for (const char c : text) {
    if (c == quote || (quote == 0 && (c == '"' || c == '\''))) quote = c == quote ? '\0' : c;
    if (quote == 0 && contains("|&;<>(", {&c, 1})) escaped += '\\';
    escaped += c;
  }
  return shell_words(escaped);
}

}  // namespace

std::optional<int64_t> Request::count(const std::string& name) const {
  const auto found = counts_.find(name);
  return found != counts_.end() ? std::optional(found->second) : std::nullopt;
}

void Request::read_directives(const std::string& script) {
  constexpr std::string_view kMark = "#SBATCH";
  bool after_command = false;
  size_t number = 0;
  for (const std::string& line : split(script, '\n')) {
    ++number;
    const std::string text(trim(line));
    after_command |= !text.empty() && !text.starts_with('#');
    if (!text.starts_with(kMark)) continue;
    const plan::Options options = options_in(directive_words(text.substr(kMark.size())));
    if (after_command || !line.starts_with(kMark)) {
      leftovers_.not_converted.emplace(
          number, text + " (Slurm ignored it too, since it is indented or follows a command)");
    } else if (options.empty()) {
      leftovers_.not_converted.emplace(number, text + " (it is not a list of options)");
    } else {
      for (const plan::Option& option : options) take_directive(option, number);
    }
  }
}

bool Request::take_gpus(const std::string& name, const std::string& value) {
  Strings parts = split(value, ':');
  if (name == "gres") {
    if (parts.front() != "gpu" || contains(value, ",")) return false;
    parts.erase(parts.begin());
    if (parts.empty() || !parse_count(parts.back())) parts.emplace_back("1");
    draft_.set("slurm.gpu_request", "gres");
  }
  const auto number = parse_count(parts.back());
  if (!number || parts.size() > 2) return false;
  if (parts.size() == 2) draft_.set("resources.gpu_type", parts.front());
  if (name == "gpus-per-task") draft_.set("slurm.gpu_request", "per-task");
  counts_[name == "gres" ? "gpus-per-node" : name] = *number;
  return true;
}

bool Request::take_shape(const plan::Option& option, size_t line) {
  const std::string name = option.name == "tasks-per-node" ? "ntasks-per-node" : option.name;
  const std::string value = option.value.value_or("");
  if (has({"gres", "gpus", "gpus-per-node", "gpus-per-task"}, name)) return take_gpus(name, value);
  if (!has({"nodes", "ntasks", "ntasks-per-node", "cpus-per-task"}, name)) return false;
  const auto least = parse_count(split(value, '-').front());
  if (least > 0 && least < INT32_MAX) counts_[name] = least.value_or(1);
  if (!parse_count(value) && !contains(value, "$"))
    leftovers_.not_converted.emplace(line, shown(option) + " (a run has one fixed size; see [resources])");
  return true;
}

bool Request::take_array(const std::string& value) {
  constexpr size_t kMostTasks = 10'000;
  const Strings halves = split(value, '%');
  Json tasks = Json::array();
  for (const std::string& range : split(halves.front(), ',')) {
    const Strings stepped = split(range, ':');
    const Strings ends = split(stepped.front(), '-');
    const auto first = parse_count(ends.front());
    const auto last = parse_count(ends.back());
    const int64_t stride = stepped.size() > 1 ? parse_count(stepped.back()).value_or(0) : 1;
    if (!first || !last || stride == 0 || std::max(*last, stride) > INT32_MAX) return false;
    for (int64_t task = *first; task <= *last && tasks.size() <= kMostTasks; task += stride)
      tasks.push_back(task);
  }
  if (tasks.empty() || tasks.size() > kMostTasks) return false;
  draft_.set("sweep.params.task", tasks,
             fmt::format("a run for each; ${} stands for $SLURM_ARRAY_TASK_ID", kTaskVariable));
  if (const auto most = parse_count(halves.back()); halves.size() > 1 && most > 0)
    draft_.set("slurm.max_parallel", most.value_or(1));
  return is_array_ = true;
}

void Request::take_directive(const plan::Option& option, size_t line) {
  const std::string& name = option.name;
  const std::string value = option.value.value_or("");
  const auto set_if = [&](const char* key, const std::optional<std::string>& read) {
    if (read) return draft_.set(key, *read);
    leftovers_.not_converted.emplace(
        line, fmt::format("{} (its value is not understood; see {})", shown(option), key));
  };
  if (take_shape(option, line) || (name == "array" && take_array(value))) return;
  if (name == "job-name") return draft_.set("run.name", name_like(value));
  if (name == "time") return set_if("resources.time", time_from(value));
  if (name == "mem") return set_if("resources.memory", size_from(value));
  if (name == "mem-per-gpu") return set_if("resources.memory_per_gpu", size_from(value));
  if (has({"partition", "account", "qos", "constraint", "reservation", "nodelist", "exclude"}, name))
    return draft_.set("slurm." + name, value);
  if (name == "chdir") {
    folder_ = value;
  } else if (has({"output", "error", "open-mode"}, name)) {
    leftovers_.not_needed.emplace(line, shown(option) + " (logs go to the run folder)");
  } else if (has({"requeue", "signal"}, name)) {
    is_requeued_ |= name == "requeue";
    leftovers_.not_needed.emplace(line, shown(option) + " (run stops and requeues a resumable program)");
  } else if (has({"array", "wrap", "wait", "-W", "quiet", "-Q", "test-only"}, name)) {
    leftovers_.not_converted.emplace(line, shown(option) + " (run cannot work with it)");
  } else {
    draft_.append("slurm.sbatch_args", shown(option));
    for (const std::string& item : name == "gres" ? split(value, ',') : Strings()) {
      if (item.starts_with("gpu"))
        counts_["gpus-per-node"] = parse_count(split(item, ':').back()).value_or(1);
    }
  }
}

void Request::read_launch(const LaunchLine& launch, size_t line, const Variables& variables) {
  for (const plan::Option& option : launch.srun) {
    const bool asks_for_gpus = option.name.starts_with("gpus") || option.name == "gres";
    if (!asks_for_gpus && take_shape(option, line)) continue;
    if (has({"output", "error", "label", "-l", "-u", "-ul", "unbuffered", "kill-on-bad-exit", "wait", "jobid",
             "export"},
            option.name) ||
        option.name.starts_with("-K")) {
      leftovers_.not_needed.emplace(line,
                                    "srun " + shown(option) + " (run sees to logs and to failed tasks)");
    } else if (contains(option.value.value_or(""), "$")) {
      leftovers_.not_converted.emplace(
          line, "srun " + shown(option) + " (slurm.srun_args cannot use variables; write the value out)");
    } else {
      draft_.append("slurm.srun_args", shown(option));
    }
  }
  for (const plan::Option& option : launch.launcher_options) {
    const bool places_ranks = option.name.starts_with("rdzv") || option.name.starts_with("main-process") ||
                              has({"nnodes",
                                   "nproc-per-node",
                                   "node-rank",
                                   "master-addr",
                                   "master-port",
                                   "standalone",
                                   "max-restarts",
                                   "no-python",
                                   "module",
                                   "-m",
                                   "use-env",
                                   "tee",
                                   "role",
                                   "redirects",
                                   "log-dir",
                                   "multi-gpu",
                                   "num-processes",
                                   "num-machines",
                                   "machine-rank",
                                   "num-gpus",
                                   "num-nodes",
                                   "-n",
                                   "-np"},
                                  option.name);
    if (!places_ranks)
      leftovers_.not_converted.emplace(
          line, fmt::format("{} {} (run starts the ranks itself; set this in the program)", launch.launcher,
                            shown(option)));
  }
  if (!launch.launcher.empty())
    leftovers_.not_needed.emplace(line,
                                  launch.launcher + " (run starts the ranks, with torchrun's variables)");
  if (has({"deepspeed", "torch.distributed.launch", "mpirun", "mpiexec"}, launch.launcher))
    leftovers_.not_converted.emplace(
        line,
        launch.launcher + "'s own way to tell a rank its place (the program must read RANK and LOCAL_RANK)");
  write_shape(launch, line, variables);
}

void Request::write_shape(const LaunchLine& launch, size_t line, const Variables& variables) {
  const int64_t nodes = count("nodes").value_or(1);
  const int64_t tasks = count("ntasks-per-node").value_or((count("ntasks").value_or(1) + nodes - 1) / nodes);
  const int64_t gpus =
      count("gpus-per-node")
          .value_or(count("gpus") ? (count("gpus").value_or(0) + nodes - 1) / nodes
                                  : std::min<int64_t>(count("gpus-per-task").value_or(0), 1024) * tasks);
  const bool spawns = !launch.launcher.empty() && !launch.launcher.starts_with("mpi");
  int64_t ranks = launch.has_srun || !launch.launcher.empty() ? tasks : 1;
  if (spawns) {
    const std::string written = launch.processes.value_or(launch.launcher.starts_with("torch") ? "1" : "gpu");
    const auto known = variables.find(variable_in(written).value_or(""));
    const auto number = parse_count(known != variables.end() ? known->second : written);
    ranks = std::max<int64_t>(1, number.value_or(gpus));
    if (!number && gpus == 0)
      leftovers_.not_converted.emplace(
          line, "the number of processes on a node, " + written + " (set resources.ranks_per_node)");
  }
  draft_.set("resources.nodes", nodes);
  if (gpus > 0) draft_.set("resources.gpus_per_node", gpus);
  if (ranks != std::max<int64_t>(gpus, 1)) draft_.set("resources.ranks_per_node", ranks);
  if (gpus > 0 && ranks > gpus) draft_.set("launch.share_gpus", true);
  if (const auto cpus = count("cpus-per-task"))
    draft_.set("resources.cpus_per_rank", std::max<int64_t>(1, *cpus * tasks / ranks));
  if (spawns && tasks == 1 && ranks > 1)
    draft_.set("launch.tasks", "per-node", "one Slurm task starts a node's ranks, as before");
  if (nodes > 1 && !launch.has_srun && !launch.launcher.starts_with("mpi"))
    leftovers_.not_converted.emplace(
        line, "a start without srun (the program ran on the first node only, and now runs on each)");
}

}  // namespace run::advise
