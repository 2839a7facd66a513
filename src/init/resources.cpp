#include "init/resources.hpp"

namespace run::init {
namespace {

using Count = std::optional<int64_t>;

std::string as_text(Count count, const char* otherwise = "unknown") {
  return count ? std::to_string(*count) : otherwise;
}

class ResourceConverter {
 public:
  ResourceConverter(const Directives& directives, const LaunchLine& launch, size_t line, bool chooses_gpus,
                    ScriptDraft& draft)
      : job_(directives.allocation),
        is_exclusive_(directives.is_exclusive),
        launch_(launch),
        replaced_(launch.launcher && !launch.launcher->is_kept() ? &*launch.launcher : nullptr),
        line_(line),
        chooses_gpus_(chooses_gpus),
        draft_(draft),
        step_(launch.srun ? convert_srun_options(*launch.srun, line, draft) : Allocation()),
        nodes_(step_.given("nodes").value_or(job_.nodes())),
        gpus_per_node_(divide_up(job_.gpus(), job_.nodes())) {}

  ConvertedResources convert() {
    const Count tasks = started_tasks();
    const Count ranks = replaced_ ? launcher_ranks(tasks) : tasks;
    write_ranks(ranks_per_node(ranks));
    write_gpus();
    write_cpus();

    result_.before.nodes = as_text(job_.fixed_nodes(), "any");
    result_.after.nodes = as_text(nodes_);
    result_.before.ranks = as_text(launch_.keeps_launcher() ? std::nullopt : ranks);
    result_.after.ranks = launch_.keeps_launcher() ? "unknown" : as_text(result_.ranks);
    report_differences(ranks);
    return result_;
  }

 private:
  // Whether the removed launcher ran once on each node, as torchrun does.
  bool replaces_node_launcher() const { return replaced_ && !replaced_->is_mpi(); }
  bool starts_on_each_node() const { return launch_.srun || (replaced_ && replaced_->is_mpi()); }

  void report(const std::string& what, const std::string& reason) {
    draft_.not_converted.add({line_, what}, reason);
  }

  // The number of times that the script started the command.
  Count started_tasks() const {
    if (!launch_.srun) return 1;
    const WrittenOption* counted = launch_.srun->find({"nodes", "ntasks", "ntasks-per-node"});
    if (launch_.srun->unclear_word || (counted && counted->has_unknown_value)) return std::nullopt;
    if (step_.given("ntasks")) return step_.given("ntasks");
    const Count each = step_.given("ntasks-per-node");
    if (!each && nodes_ == job_.nodes()) return job_.tasks();
    // srun also inherits the job's number of tasks. The Slurm version decides which of the two numbers it
    // uses.
    const int64_t own = each.value_or(1) * nodes_;
    return job_.variables().contains("SLURM_NTASKS") && own != job_.tasks() ? std::nullopt : Count(own);
  }

  // The value of an option of the launcher, or `otherwise` if it was not given.
  Count launcher_count(const Strings& names, Count otherwise) const {
    const WrittenOption* option = replaced_->options.find(names);
    if (!option) return otherwise;
    const std::string value = option->value.value_or("");
    if (value == "gpu" || value == "auto") return visible_gpus();
    const Strings ends = split(value, ':');
    const Count count = ends.front() == ends.back() ? parse_count(ends.front()) : std::nullopt;
    return count > 0 && count <= 1'000'000 ? count : std::nullopt;
  }

  Count visible_gpus() const {
    const bool step_has_others = step_.gpus() > 0 && step_.gpus() != gpus_per_node_ * step_.nodes();
    return gpus_per_node_ == 0 || chooses_gpus_ || step_has_others ? std::nullopt : Count(gpus_per_node_);
  }

  // The processes that the launcher started on one node.
  Count launcher_processes() const {
    const std::string& name = replaced_->name;
    if (name == "deepspeed") return launcher_count({"num-gpus"}, visible_gpus());
    if (name.starts_with("torch")) return launcher_count({"nproc-per-node"}, 1);
    if (replaced_->is_mpi()) return launcher_count({"npernode", "ppn"}, std::nullopt);
    const Count all = launcher_count({"num-processes"}, std::nullopt);
    const Count machines = launcher_count({"num-machines"}, 1);
    return all && machines && *all >= *machines ? Count(*all / *machines) : std::nullopt;
  }

  // The total number of ranks that the launchers started.
  Count launcher_ranks(Count launchers) {
    const Launcher& launcher = *replaced_;
    const Count each = launcher_processes();
    if (launcher.is_mpi()) {
      const Count by_node = each ? Count(*each * nodes_) : std::nullopt;
      return launcher_count({"np"}, launcher.options.find({"npernode", "ppn"}) ? by_node : job_.tasks());
    }
    const Count joined = launcher.options.find({"standalone"})
                             ? 1
                             : launcher_count({"nnodes", "num-machines", "num-nodes"}, 1);
    if (!each || !joined || !launchers) return std::nullopt;
    if (*joined != *launchers) {
      report(launcher.name,
             fmt::format("the script starts it {}, but configures it for {}; the ranks now form one group",
                         count_of(*launchers, "time"), count_of(*joined, "node")));
    }
    return *each * *launchers;
  }

  // If the script's number of ranks is unknown, this returns the most likely number.
  int64_t ranks_per_node(Count ranks) const {
    if (replaces_node_launcher()) return launcher_processes().value_or(std::max<int64_t>(gpus_per_node_, 1));
    if (!starts_on_each_node()) return 1;
    return ranks ? divide_up(*ranks, nodes_)
                 : step_.given("ntasks-per-node").value_or(divide_up(job_.tasks(), job_.nodes()));
  }

  void write_ranks(int64_t per_node) {
    const bool one_task = replaces_node_launcher();
    ranks_per_node_ = per_node;
    tasks_per_node_ = one_task ? 1 : per_node;
    result_.ranks = per_node * nodes_;
    result_.allocation.take("nodes", as_text(nodes_));
    result_.allocation.take("ntasks-per-node", as_text(tasks_per_node_));
    draft_.set("resources.nodes", nodes_);
    if (per_node != std::max<int64_t>(gpus_per_node_, 1)) draft_.set("resources.ranks_per_node", per_node);
    if (one_task && per_node > 1)
      draft_.set("launch.tasks", "per-node", "one Slurm task starts a node's ranks");
  }

  void write_gpus() {
    result_.before.gpus = as_text(job_.gpus());
    result_.after.gpus = as_text(gpus_per_node_ * nodes_);
    if (gpus_per_node_ == 0) return;
    draft_.set("resources.gpus_per_node", gpus_per_node_);
    if (!job_.gpu_type().empty()) draft_.set("resources.gpu_type", job_.gpu_type());
    if (ranks_per_node_ > gpus_per_node_) draft_.set("launch.share_gpus", true);
    const bool per_task = job_.given("gpus-per-task") && gpus_per_node_ % tasks_per_node_ == 0;
    const std::string form = per_task ? "gpus-per-task" : job_.given("gres") ? "gres" : "gpus-per-node";
    if (form != "gpus-per-node") draft_.set("slurm.gpu_request", per_task ? "per-task" : "gres");
    const std::string amount = (job_.gpu_type().empty() ? "" : job_.gpu_type() + ":") +
                               as_text(gpus_per_node_ / (per_task ? tasks_per_node_ : 1));
    result_.allocation.take(form, (form == "gres" ? "gpu:" : "") + amount);
  }

  void write_cpus() {
    const int64_t tasks = tasks_per_node_ * nodes_;
    const Count of_job = job_.given("cpus-per-task");
    const Count of_step = step_.given("cpus-per-task");
    if (const Count each = job_.given("cpus-per-gpu"); each && job_.gpus() > 0 && !of_job && !of_step) {
      result_.before.cpus = as_text(*each * job_.gpus());
      result_.after.cpus = as_text(*each * gpus_per_node_ * nodes_);
      return;
    }
    if (!of_job && !of_step && (is_exclusive_ || tasks == job_.tasks())) {
      result_.before.cpus = result_.after.cpus = is_exclusive_ ? "all" : "default";
      return;
    }
    const int64_t had = of_step && !of_job ? *of_step * tasks : of_job.value_or(1) * job_.tasks();
    const int64_t per_node = of_step ? *of_step * tasks_per_node_ : had / job_.nodes();
    const int64_t per_rank = std::max<int64_t>(1, per_node / ranks_per_node_);
    draft_.set("resources.cpus_per_rank", per_rank);
    result_.allocation.take("cpus-per-task", as_text(per_rank * ranks_per_node_ / tasks_per_node_));
    // Without srun, the program could use all CPUs of an exclusive node.
    result_.before.cpus = is_exclusive_ && !starts_on_each_node() ? "all" : as_text(had);
    result_.after.cpus = as_text(per_rank * result_.ranks);
  }

  void report_differences(Count ranks) {
    const auto compare = [&](const char* what, const std::string& before, const std::string& after,
                             const char* key) {
      if (before == after) return;
      const std::string had =
          before == "unknown" ? "init cannot tell how many the script had" : "the script had " + before;
      report(fmt::format("the number of {}", what),
             fmt::format("{}, and the config has {}; see resources.{}", had, after, key));
    };
    const JobSize& before = result_.before;
    const JobSize& after = result_.after;
    constexpr int kMaxGpusPerNode = 8;
    // A program that is started once can use only one node, wherever Slurm had put the job.
    if (job_.fixed_nodes() || (starts_on_each_node() && (job_.tasks() > 1 || job_.gpus() > kMaxGpusPerNode)))
      compare("nodes", job_.fixed_nodes() ? before.nodes : "as many as Slurm chose", after.nodes, "nodes");
    if (launch_.srun || !launch_.keeps_launcher())
      compare("ranks", as_text(ranks), as_text(result_.ranks), "ranks_per_node");
    compare("CPUs", before.cpus, after.cpus, "cpus_per_rank");
    compare("GPUs", before.gpus, after.gpus, "gpus_per_node");
    if (nodes_ > 1 && !starts_on_each_node())
      report("a start without srun", "the command ran on the first node only, and now runs on each");
    if (!launch_.launcher && gpus_per_node_ > ranks_per_node_) {
      report(
          fmt::format("{} with {}", count_of(ranks_per_node_, "rank"), count_of(gpus_per_node_, "GPU")),
          fmt::format(
              "run sets RANK and WORLD_SIZE, so frameworks like Lightning no longer start their "
              "own processes; if the program did, set resources.ranks_per_node = {} and divide cpus_per_rank",
              gpus_per_node_));
    }
  }

  const Allocation& job_;
  bool is_exclusive_;
  const LaunchLine& launch_;
  const Launcher* replaced_;  // the launcher that was removed from the command, or null
  size_t line_;
  bool chooses_gpus_;
  ScriptDraft& draft_;
  Allocation step_;
  int64_t nodes_;
  int64_t gpus_per_node_;
  int64_t ranks_per_node_ = 1;
  int64_t tasks_per_node_ = 1;
  ConvertedResources result_;
};

}  // namespace

ConvertedResources convert_resources(const Directives& directives, const LaunchLine& launch, size_t line,
                                     bool chooses_gpus, ScriptDraft& draft) {
  return ResourceConverter(directives, launch, line, chooses_gpus, draft).convert();
}

}  // namespace run::init
