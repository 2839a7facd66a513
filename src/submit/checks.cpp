#include "submit/checks.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "config/rules.hpp"
#include "config/training.hpp"
#include "coordinator/metrics_follower.hpp"
#include "layout/hostlist.hpp"
#include "layout/layout.hpp"
#include "plan/config_warnings.hpp"
#include "plan/node_counts.hpp"
#include "plan/program.hpp"
#include "plan/program_warnings.hpp"
#include "plan/rank.hpp"
#include "plan/setup.hpp"
#include "protocol/auth.hpp"
#include "store/run_info.hpp"
#include "submit/evaluate.hpp"
#include "submit/fit.hpp"
#include "submit/freeze_code.hpp"
#include "submit/new_run.hpp"
#include "supervisor/program_source.hpp"

namespace run::submit {
namespace {

// Each line is checked alone. In the script, a line with a syntax error would swallow the lines after it, and
// the line before it would be blamed.
void check_syntax(const config::Config& config, const char* key) {
  // This cache keeps a sweep from starting bash again for every line of every point.
  static std::set<std::string> valid;
  const plan::Placeholders placeholders =
      plan::placeholders_for(config, {}, {.run_dir = "x", .local_dir = "x"});
  size_t number = 0;
  for (const std::string& line : config.list(key)) {
    ++number;
    const std::string text = placeholders.fill_shell(line, key);
    if (valid.contains(text)) continue;
    if (const auto error = bash_syntax_error(text)) {
      config.reject(key,
                    fmt::format("{} line {} has a bash syntax error: {}\n  {}", key, number, line, *error),
                    "each item must be a complete command; put a whole if or loop into one item");
    }
    valid.insert(text);
  }
}

// Throws a UsageError unless the shell is in an allocation with enough nodes.
void check_allocation(const config::Config& config, const Env& env) {
  const auto job = layout::job_id(env);
  if (!job)
    throw UsageError("--here needs an allocation, and SLURM_JOB_ID is not set",
                     "get one with salloc, or leave --here out");
  const auto have = parse_count(lookup(env, "SLURM_JOB_NUM_NODES").value_or(""));
  const auto need = static_cast<int64_t>(plan::NodeCounts::of(config).fewest());
  if (have && *have < need) {
    config.reject("resources.nodes",
                  fmt::format("resources.nodes is {}, but job {} has {}", config.integer("resources.nodes"),
                              *job, count_of(*have, "node")),
                  fmt::format("add resources.nodes={}, or get a larger allocation", *have));
  }
  const auto listed = lookup(env, "SLURM_JOB_CPUS_PER_NODE");
  const int64_t tasks = config.tasks_per_node();
  const int64_t cpus = cpus_per_node(config);
  if (listed && std::ranges::count_if(layout::expand_counts(*listed),
                                      [&](int count) { return count >= cpus; }) < need) {
    throw UsageError(fmt::format("the run needs {} on each of {}, but job {} has {}", count_of(cpus, "CPU"),
                                 count_of(need, "node"), *job, *listed),
                     fmt::format("give salloc --ntasks-per-node={} --cpus-per-task={}", tasks, cpus / tasks));
  }
}

struct ProgramFiles {
  std::string source;
  // This is determined only when needed, since that may mean reading a large binary.
  std::optional<bool> reads_config;
};

bool reads_config(const config::Config& config, const std::string& source, const Env& env) {
  constexpr const char* kVariable = "RUN_CONFIG";
  // A program that links run::train has the variable's name in it, as has any other that reads the config.
  const auto is_binary_that_reads_it = [&](const std::string& word) {
    const auto file = contains(word, "/") ? std::optional(fs::path(word)) : find_program(word, env);
    return file && binary_mentions(*file, kVariable);
  };
  return contains(source, kVariable) || std::ranges::any_of(command_words(config), is_binary_that_reads_it);
}

// Warns if the user submits the config.toml of an earlier run, which has that run's settings but not its
// code.
std::optional<std::string> check_config_of_earlier_run(const config::Config& config) {
  const store::RunFolder earlier{fs::weakly_canonical(fs::absolute(config.file())).parent_path()};
  if (config.uses_recipe() || fs::path(config.file()).filename() != earlier.config().filename() ||
      !is_file(earlier.info()))
    return std::nullopt;
  const store::RunInfo info = store::read_info(earlier);
  if (is_within(fs::current_path(), earlier.dir)) return std::nullopt;
  return fmt::format("this uses the settings of {}, but the current code in {}; {}", earlier.label(),
                     fs::current_path().string(),
                     info.snapshot_of
                         ? "for that run's code, submit it from " + info.work_dir(earlier).string()
                         : "that run kept no snapshot of its code");
}

std::optional<std::string> check_first_comparison(const config::Sweep& sweep) {
  const config::Config& config = sweep.points.front();
  if (!sweep.rules.contains("early_stop")) return std::nullopt;
  if (config.find<int64_t>("train.steps").value_or(INT64_MAX) <=
      sweep.rules.at("early_stop").at("first_step"))
    return "sweep.early_stop prunes nothing, since its first_step is not below train.steps";
  if (config.uses_recipe() && sweep.rules.value("metric", "").starts_with("val_") &&
      config.integer("train.validate_every") == 0 && !config.has("train.epochs"))
    return "sweep.early_stop prunes nothing, since only the last step is validated; set train.validate_every";
  if (!sweep.rules.contains("metric"))
    return "sweep.metric is not set, so early_stop compares the points by their loss until they log a "
           "val_loss";
  return std::nullopt;
}

}  // namespace

void check_config(const config::Config& config, int64_t world_size) {
  config::check_rules(config, world_size);
  plan::check_ranks(config);
  coordinator::check_metrics_settings(config);
  future_job(config);
}

void check_surroundings(const config::Config& config, const Env& env, bool skip_inputs) {
  config::check_required_env(config, env);
  if (!skip_inputs) config::check_inputs(config);
  for (const char* key : {plan::kJobSetup, plan::kNodeSetup, plan::kRankSetup}) check_syntax(config, key);
}

int64_t world_size(const config::Config& config, const LaunchOptions& options) {
  return (options.local ? 1 : config.integer("resources.nodes")) * config.ranks_per_node();
}

void check_configs(const std::vector<config::Config>& configs, const LaunchOptions& options) {
  Strings said;
  for (const config::Config& config : configs) {
    check_config(config, world_size(config, options));
    for (const std::string& warning : plan::config_warnings(config)) {
      if (!has(said, warning)) warn("{}", said.emplace_back(warning));
    }
  }
}

void check_can_launch(const config::Config& config, const LaunchOptions& options, const Env& env) {
  if (config.has("launch.node_rank")) {
    config.reject("launch.node_rank", "launch.node_rank is for machines that you start by hand",
                  "on each of them: run worker CONFIG|DIR launch.node_rank=N");
  }
  check_surroundings(config, env, /*skip_inputs=*/!options.after.empty());
  if (options.local) return;
  if (options.here) check_allocation(config, env);
  if (!options.here && !find_program("sbatch", env)) {
    throw UsageError("there is no sbatch on PATH, so nothing was submitted",
                     "add --local to run on this machine, or --here inside an allocation; submit --dry-run "
                     "shows the job script");
  }
  const std::string master =
      config.find<std::string>("launch.master_addr")
          .value_or(lookup(plan::without_outer_rank(env, !options.here), "MASTER_ADDR").value_or(""));
  if (config.integer("resources.nodes") > 1 &&
      (master == "localhost" || master == "::1" || master.starts_with("127."))) {
    throw UsageError("the master's address is " + master + ", which other nodes cannot reach",
                     "unset MASTER_ADDR and launch.master_addr: run finds the master");
  }
  // Check the key now, since the workers would reject a bad one only after the job has started.
  if (lookup(env, "RUN_KEY")) protocol::load_key(env);
}

Strings check_program(const config::Sweep& sweep, const Env& env) {
  Strings warnings = sweep.warnings;
  const auto add = [&](const std::string& warning) {
    if (!has(warnings, warning)) warnings.push_back(warning);
  };
  if (const auto warning = check_config_of_earlier_run(sweep.points.front())) add(*warning);
  if (const auto warning = check_first_comparison(sweep)) add(*warning);
  if (sweep.points.front().has("evaluate.config")) evaluation_config(sweep.points.front(), sweep.keys, env);
  std::map<std::string, ProgramFiles> by_command;
  for (const config::Config& config : sweep.points) {
    const auto [entry, is_new] = by_command.try_emplace(plan::command_text(config));
    ProgramFiles& files = entry->second;
    if (is_new) files.source = supervisor::read_program_source(config, ".");
    const Strings unread = plan::unread_key_warnings(config, sweep.keys);
    if (!unread.empty() && !files.reads_config) files.reads_config = reads_config(config, files.source, env);
    if (files.reads_config == false) std::ranges::for_each(unread, add);
    std::ranges::for_each(plan::program_warnings(config, files.source), add);
  }
  return warnings;
}

}  // namespace run::submit
