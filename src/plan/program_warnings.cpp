#include "plan/program_warnings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/keys.hpp"
#include "plan/node_counts.hpp"
#include "plan/program.hpp"

namespace run::plan {
namespace {

using config::Config;

bool is_read_by_run(const std::string& key) {
  if (has({"train.steps", "train.epochs", "train.monitor", "train.monitor_goal", "train.tensorboard",
           "train.device"},
          key))
    return true;
  return key != "checkpoint.writers" &&
         !has({"params", "train", "optimizer", "model", "data"}, config::table_of(key));
}

bool is_in_a_placeholder(const Config& config, const std::string& key) {
  return std::ranges::any_of(config.settings(), [&](const auto& entry) {
    return contains(config::plain_text(entry.second.value), "{" + key + "}");
  });
}

// The rank's command, preceded by launch.wrapper and setup.rank.
std::string rank_text(const Config& config) {
  return fmt::format("{} {}\n{} ", join(config.list("launch.wrapper"), " "),
                     join(config.list("setup.rank"), "\n"), command_text(config));
}

// The options that follow a launcher such as "conda run", up to the first word that is neither an option nor
// the value of one.
Strings options_of(const std::string& launcher, const std::string& text) {
  Strings options;
  bool may_be_value = false;
  const size_t start = text.find(launcher + " ");
  for (const std::string& word :
       split(start == std::string::npos ? "" : text.substr(start + launcher.size()), ' ')) {
    if (word.empty()) continue;
    if (!word.starts_with('-') && !may_be_value) break;
    may_be_value = word.starts_with('-');
    if (may_be_value) options.push_back(word);
  }
  return options;
}

bool has_any_of(const Strings& options, const Strings& wanted) {
  return std::ranges::find_first_of(options, wanted) != options.end();
}

void check_conda_run(const Config& config, Strings& warnings) {
  const std::string text = rank_text(config);
  if (contains(text, "conda run ") &&
      !has_any_of(options_of("conda run", text), {"--no-capture-output", "--live-stream", "-s"})) {
    warnings.emplace_back(
        "`conda run` holds back all output until the program ends, so the logs stay empty and the program "
        "seems silent; write `conda run --no-capture-output`");
  }
}

void check_installs(const Config& config, Strings& warnings) {
  if (config.find<bool>("run.snapshot") == false) return;
  const std::string job_setup = join(config.list("setup.job"), "\n");
  if (contains(job_setup, "uv run") && !contains_any(job_setup, {"--no-sync", "UV_NO_SYNC"})) {
    warnings.emplace_back(
        "`uv run` in setup.job points your own environment at the job's snapshot of the code; write `uv run "
        "--no-sync`");
  }
  const std::string text = rank_text(config) + job_setup + join(config.list("setup.node"), "\n");
  for (const char* command : {"uv sync", "pip install -e", "pip install --editable", "poetry install",
                              "pdm install", "pixi install"}) {
    if (!contains(text, command)) continue;
    warnings.push_back(fmt::format(
        "`{}` in a job can point your own environment at the job's snapshot of the code; run it before you "
        "submit instead",
        command));
  }
}

void check_hydra(const Config& config, std::string_view source, Strings& warnings) {
  if (!imports(source, "hydra")) return;
  for (const std::string& argument : config.list("recovery.resume_args")) {
    if (argument.starts_with('-') || !argument.ends_with("={checkpoint}")) continue;
    warnings.push_back(fmt::format(
        "Hydra refuses a path with = in it, such as Lightning's epoch=0-step=100.ckpt, unless it is quoted; "
        "write \"{}\" in recovery.resume_args",
        replace_all(argument, "{checkpoint}", "'{checkpoint}'")));
  }
}

// The framework is attached through PYTHONPATH.
void check_python_path(const Config& config, Strings& warnings) {
  if (config.text("run.framework") == "none") return;
  const std::string text = rank_text(config);
  const bool is_replaced =
      contains(text, "PYTHONPATH=") && !contains_any(text, {"$PYTHONPATH", "${PYTHONPATH"});
  const bool is_hidden =
      has_any_of(options_of(" exec", text), {"-e", "-C"}) ||
      contains_any(text, {"--cleanenv", "--containall", "env -i ", "unset PYTHONPATH"}) ||
      contains_any(replace_all(text, "python3 ", "python "), {"python -I", "python -E", "python -S"});
  if (!is_replaced && !is_hidden) return;
  warnings.push_back(fmt::format(
      "run.framework needs the PYTHONPATH that run sets, which the command or its set-up {}",
      is_replaced ? "replaces; add to it, as in PYTHONPATH=\"$PYTHONPATH:src\", or set it in [env]"
                  : "hides from Python; drop the option that clears or ignores the environment"));
}

void check_checkpoint_keys(const Config& config, std::string_view source, Strings& warnings) {
  if (!config.has("recovery.checkpoint_glob") || is_expected_to_resume(config, source)) return;
  for (const char* key : {"checkpoint.every", "checkpoint.keep", "checkpoint.keep_best"}) {
    if (config.is_written(key))
      warnings.push_back(fmt::format(
          "{} does not apply to the files of recovery.checkpoint_glob, which the program saves and deletes",
          key));
  }
}

void check_flexible_job(const Config& config, std::string_view source, Strings& warnings) {
  if (config.has("resources.min_time") && config.resumable() != true &&
      !is_expected_to_resume(config, source)) {
    warnings.emplace_back(
        "with resources.min_time, the job may get less time than the program needs, and it does not seem to "
        "be resumable");
  }
  if (NodeCounts::of(config).can_shrink() && !contains(source, "run_client.loop") &&
      !config.has("train.batch_size")) {
    warnings.emplace_back(
        "with resources.min_nodes, the program may get a smaller WORLD_SIZE at any start. Unless it adjusts "
        "to that, its global batch shrinks and its data comes in another order; its checkpoints must load on "
        "any number of ranks. If it keeps a global batch, give that as train.batch_size");
  }
}

}  // namespace

bool is_left_to_program(const Config& config, const std::string& key) {
  const bool is_for_recipe = config.uses_recipe() && !key.starts_with("params.");
  const bool limits_nodes = key == "train.batch_size" && config.has("resources.min_nodes");
  return !is_for_recipe && !limits_nodes && !is_read_by_run(key) && !is_in_a_placeholder(config, key);
}

Strings unread_key_warnings(const Config& config, const Strings& swept_keys) {
  Strings warnings;
  for (const auto& [key, setting] : config.settings()) {
    if (!is_left_to_program(config, key)) continue;
    warnings.push_back(fmt::format(
        "nothing reads {}{}; {}", key, has(swept_keys, key) ? ", so sweeping over it changes nothing" : "",
        config.uses_recipe() ? "the built-in recipes take no [params]"
                             : fmt::format("pass it to the program as {{{}}} in run.command", key)));
  }
  return warnings;
}

Strings program_warnings(const Config& config, std::string_view source) {
  Strings warnings;
  if (config.uses_recipe()) {
    if (config.text("run.framework") != "none")
      warnings.emplace_back("run.framework does nothing without run.command");
    return warnings;
  }
  check_conda_run(config, warnings);
  check_installs(config, warnings);
  check_hydra(config, source, warnings);
  check_python_path(config, warnings);
  check_checkpoint_keys(config, source, warnings);
  check_flexible_job(config, source, warnings);
  return warnings;
}

}  // namespace run::plan
