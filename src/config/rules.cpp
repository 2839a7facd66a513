#include "config/rules.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/keys.hpp"
#include "config/training.hpp"

namespace run::config {
namespace {

void check_name(const Config& config) {
  const std::string name = config.text("run.name");
  if (name.empty() || name.size() > 200 || name.starts_with('.') || name.starts_with('-') ||
      contains(name, "/") || !is_utf8(name)) {
    config.reject("run.name", fmt::format("run.name \"{}\" cannot name a folder", name),
                  "set run.name to 1 to 200 characters with no /, not starting with . or -");
  }
}

void check_resources(const Config& config) {
  const int gpus = config.count("resources.gpus_per_node");
  if (config.has("resources.memory") && config.has("resources.memory_per_gpu")) {
    config.reject("resources.memory_per_gpu", "resources.memory and resources.memory_per_gpu are both set",
                  "Slurm takes only one; remove the other, or unset it with \"\"");
  }
  if (gpus > 0 && config.ranks_per_node() > gpus && !config.flag("launch.share_gpus")) {
    config.reject("resources.ranks_per_node",
                  fmt::format("{} ranks on a node cannot each have one of its {}", config.ranks_per_node(),
                              count_of(gpus, "GPU")),
                  "lower resources.ranks_per_node, or set launch.share_gpus = true");
  }
}

void check_flexibility(const Config& config) {
  const int64_t nodes = config.integer("resources.nodes");
  if (config.find<int64_t>("resources.min_nodes").value_or(nodes) < nodes &&
      config.count("resources.gpus_per_node") > 0 && config.text("slurm.gpu_request") == "per-task") {
    config.reject("resources.min_nodes", "Slurm takes no range of nodes together with --gpus-per-task",
                  "choose another slurm.gpu_request, or remove resources.min_nodes");
  }
  if (config.find<int64_t>("resources.min_nodes") > nodes) {
    config.reject(key_to_blame(config, {"resources.min_nodes", "resources.nodes"}),
                  fmt::format("resources.min_nodes is {}, which is more than resources.nodes, {}",
                              config.integer("resources.min_nodes"), nodes),
                  "lower resources.min_nodes, or unset it with \"\"");
  }
  if (config.has("resources.min_time") &&
      config.duration("resources.min_time") > config.limit("resources.time").value_or(Duration::max())) {
    config.reject(key_to_blame(config, {"resources.min_time", "resources.time"}),
                  fmt::format("resources.min_time is {}, which is longer than resources.time, {}",
                              config.text("resources.min_time"), config.text("resources.time")),
                  "lower resources.min_time, or unset it with \"\"");
  }
}

void check_evaluation(const Config& config) {
  if (!config.has("evaluate.every")) return;
  if (!config.has("evaluate.config"))
    config.reject("evaluate.every", "evaluate.every needs evaluate.config", "name the evaluation's config");
  if (config.has("recovery.checkpoint_glob")) {
    config.reject(
        "evaluate.every", "run does not know the steps of the files of recovery.checkpoint_glob",
        "remove evaluate.every, to evaluate the finished run, or save with run_client or run.framework");
  }
}

void check_launch(const Config& config) {
  const std::string interface = config.find<std::string>("launch.interface").value_or("");
  if (interface.find_first_of("^=, ") != std::string::npos) {
    config.reject("launch.interface", "launch.interface must name one interface, not \"" + interface + "\"",
                  "a list or a pattern goes in [env], as NCCL_SOCKET_IFNAME");
  }
  const auto node = config.find<int>("launch.node_rank");
  if (!node) return;
  if (*node >= config.count("resources.nodes")) {
    config.reject("launch.node_rank",
                  fmt::format("launch.node_rank is {}, but resources.nodes is {}", *node,
                              config.count("resources.nodes")),
                  "set resources.nodes to the number of machines, and count them from 0");
  }
  if (contains(config.find<std::string>("launch.master_addr").value_or("{first_host}"), "{first_host}")) {
    config.reject("launch.node_rank", "launch.node_rank needs launch.master_addr",
                  "set it to the name or address of machine 0");
  }
}

void check_variables(const Config& config) {
  for (const std::string& name : config.list("run.require_env")) {
    if (is_variable_name(name)) continue;
    // The message does not show the item, because it may be NAME=secret.
    config.reject("run.require_env", "run.require_env has an item that cannot name a variable",
                  "list only names, like [\"HF_TOKEN\"]");
  }
  for (const std::string& name : config.names_in("env")) {
    if (is_variable_name(name)) continue;
    config.reject("env." + name, fmt::format("\"{}\" cannot name a variable", name),
                  "use letters, digits and _");
  }
}

void check_recovery(const Config& config) {
  constexpr const char* kGlob = "recovery.checkpoint_glob";
  if (config.duration("recovery.heartbeat_timeout") < std::chrono::seconds(1))
    config.reject("recovery.heartbeat_timeout", "recovery.heartbeat_timeout is under a second",
                  "use 1s or more");
  if (!config.has(kGlob)) {
    if (config.list("recovery.resume_args").empty()) return;
    config.reject("recovery.resume_args", "recovery.resume_args needs recovery.checkpoint_glob",
                  R"(say where the program saves, like "{run_dir}/ckpt/*.pt")");
  }
  const std::string glob = config.text(kGlob);
  if (config.uses_recipe())
    config.reject(kGlob, "run-train keeps its own checkpoints",
                  "remove recovery.checkpoint_glob, or set run.command");
  if (!glob.starts_with("{run_dir}/") || contains(glob, "/../")) {
    config.reject(
        kGlob,
        "recovery.checkpoint_glob must lie in the run folder, or one run could resume from another's files",
        "start it with {run_dir}/, and have the program save there");
  }
  if (contains(glob, "**"))
    config.reject(kGlob, "recovery.checkpoint_glob cannot use **", "write a * for each level of folders");
}

void check_fixed_keys(const Config& original, const Config& changed, bool with_names,
                      const std::string& where, const std::string& hint) {
  for (const Key& key : keys()) {
    if (!key.fixed || !original.has(key.name) || !changed.has(key.name)) continue;
    if (original.value(key.name) == changed.value(key.name) || (!with_names && table_of(key.name) == "run"))
      continue;
    changed.reject(
        key.name,
        fmt::format("{} is {} in {}, and cannot change", key.name, to_line(original.value(key.name)), where),
        hint);
  }
}

}  // namespace

std::optional<std::string> check_started_ranks(const Config& config, int64_t world_size) {
  const int64_t wanted = config.world_size();
  if (wanted == 1 || wanted == world_size) return std::nullopt;
  if (world_size > 1)
    return fmt::format("the config is for {} ranks, but {} were started", wanted, world_size);
  config.reject(
      key_to_blame(config, {"resources.ranks_per_node", "resources.gpus_per_node", "resources.nodes"}),
      fmt::format("the config is for {} ranks, but only this one was started", wanted),
      "`run submit CONFIG --local` starts a node's ranks; for just one, add resources.nodes=1 "
      "resources.ranks_per_node=1");
}

std::string_view key_to_blame(const Config& config, std::initializer_list<std::string_view> names) {
  return std::ranges::max(names, {}, [&](std::string_view name) {
    if (!config.is_written(name)) return 0;
    return config.settings().at(std::string(name)).origin.is_argument() ? 2 : 1;
  });
}

void check_rules(const Config& config, int64_t world_size) {
  check_name(config);
  check_resources(config);
  check_flexibility(config);
  check_evaluation(config);
  check_launch(config);
  check_variables(config);
  check_recovery(config);
  check_training(config, world_size);
}

void check_required_env(const Config& config, const Env& env) {
  Strings missing = config.list("run.require_env");
  std::erase_if(missing,
                [&](const std::string& name) { return lookup(env, name) || config.has("env." + name); });
  if (missing.empty()) return;
  config.reject("run.require_env",
                "the run needs " + join(missing, ", ") + ", which is not in the environment",
                "export " + missing.front() + "=... and try again");
}

void check_resumable(const Config& original, const Config& resumed) {
  check_fixed_keys(
      original, resumed, /*with_names=*/true, "this run",
      "to start a new run with the change: run submit " + shell_quote(original.file()) + " KEY=VALUE");
}

void check_same_model(const Config& parent, const Config& fork, const std::string& parent_name) {
  check_fixed_keys(parent, fork, /*with_names=*/false, parent_name,
                   "to load only the weights that fit, set train.weights and train.strict_weights = false");
}

}  // namespace run::config
