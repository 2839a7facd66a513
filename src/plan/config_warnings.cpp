#include "plan/config_warnings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/load.hpp"
#include "plan/node_counts.hpp"

namespace run::plan {
namespace {

using config::Config;

// Warns of misspelled placeholders such as {rundir} and {param.lr}, which would reach the program unchanged.
void check_placeholder_typos(const Config& config, const std::string& key, const std::string& text,
                             Strings& warnings) {
  Strings known{"run_dir", "run_id", "local_dir", "after.run_dir", "after.checkpoint"};
  for (const std::string& name : config.names_in("params")) known.push_back("params." + name);
  const Strings pieces = split(text, '{');
  for (size_t i = 1; i < pieces.size(); ++i) {
    const std::string name = pieces[i].substr(0, pieces[i].find('}'));
    if (pieces[i - 1].ends_with('$') || name.size() > 100 || has(known, name)) continue;
    const auto near = std::ranges::find_if(known, [&](const std::string& one) {
      return edit_distance(lower(name), lower(one)) <= 1 || one == "params." + name;
    });
    const bool is_word = pieces[i].size() > name.size() && is_variable_name(name);
    if (near != known.end()) {
      warnings.push_back(
          fmt::format("{} has {{{}}}, which is left as it is; did you mean {{{}}}?", key, name, *near));
    } else if (is_word && key.starts_with("env.")) {
      warnings.push_back(
          fmt::format("{} has {{{}}}, which is not a placeholder, and is left as it is", key, name));
    }
  }
}

}  // namespace

Strings config_warnings(const Config& config) {
  Strings warnings;
  for (const auto& [key, setting] : config.settings()) {
    const std::string text = config::plain_text(setting.value);
    if (key == "run.command" || key == "launch.wrapper" || key == "notify.command" ||
        key.starts_with("recovery.") || key.starts_with("env.") || key.starts_with("setup.")) {
      check_placeholder_typos(config, key, text, warnings);
    }
    if (key.starts_with("env.") && (text.starts_with('$') || contains(text, ":$"))) {
      warnings.push_back(fmt::format(
          "{} is plain text, and its $ is not expanded; to use a variable, export it in setup.job", key));
    }
    if (key == "run.command" && setting.value.is_array() && setting.value.size() == 1 &&
        contains(text, " ")) {
      warnings.emplace_back(
          "run.command is a list of one item with a space in it; split it, or give it as text");
    }
    if (key == "run.command" && contains(text, "{checkpoint}"))
      warnings.emplace_back(
          "{checkpoint} is filled in only in recovery.resume_args; a command finds it in $RUN_CHECKPOINT");
    if (key == "run.command" && setting.value.is_string() && !config.list("recovery.resume_args").empty() &&
        trim(replace_all(text, "\\\n", "")).find_first_of("|;&#\n") != std::string::npos) {
      warnings.emplace_back(
          R"(recovery.resume_args go at the very end of run.command. If that is not your program, drop them, and write ${RUN_CHECKPOINT:+--resume "$RUN_CHECKPOINT"} after it)");
    }
    if (key == "recovery.resume_args" && contains(text, "{") && !contains(text, "{checkpoint}"))
      warnings.emplace_back(
          "recovery.resume_args has no {checkpoint}, the placeholder for the checkpoint's path");
    if (key == "setup.job" && contains(text, "\"cd "))
      warnings.emplace_back("a cd in setup.job does not move the ranks; one in setup.rank does");
    if (!key.starts_with("params.") || !setting.origin.is_argument()) continue;
    for (const std::string& name : config.names_in("params")) {
      const std::string other = "params." + name;
      const bool typo = name.size() > 1 && edit_distance(key, other) == 1 &&
                        !config.settings().at(other).origin.is_argument();
      if (typo && !setting.replaces)
        warnings.push_back(fmt::format("{} is new to this config; did you mean {}?", key, other));
    }
  }
  const int64_t tasks = config.integer("resources.nodes") * config.tasks_per_node();
  if (tasks > config::kManyTasks && config.tasks_per_node() > 1 && !config.is_written("launch.tasks")) {
    warnings.push_back(fmt::format(
        "{} tasks are slow to connect and to notice a lost node; launch.tasks = \"per-node\" needs only {}",
        tasks, config.integer("resources.nodes")));
  }
  if (config.find<int64_t>("resources.min_nodes").value_or(INT64_MAX) < config.integer("resources.nodes") &&
      !NodeCounts::of(config).can_shrink()) {
    warnings.push_back(
        fmt::format("resources.min_nodes does nothing, since the ranks of no smaller size can share "
                    "train.batch_size {} equally",
                    config.integer("train.batch_size")));
  }
  if (config.count("resources.gpus_per_node") > 0) return warnings;
  if (config.is_written("resources.gpu_type"))
    warnings.emplace_back("resources.gpu_type asks for nothing while resources.gpus_per_node is 0");
  if (config.find<std::string>("train.device") == "cuda")
    warnings.emplace_back(
        "train.device is cuda, but resources.gpus_per_node is 0, so Slurm is asked for no GPU");
  return warnings;
}

}  // namespace run::plan
