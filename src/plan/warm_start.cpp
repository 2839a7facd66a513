#include "plan/warm_start.hpp"

#include <algorithm>

#include "plan/program.hpp"
#include "plan/setup.hpp"
#include "plan/shell.hpp"

namespace run::plan {
namespace {

// Whether the word expands to the same text at any time, without running a command.
bool expands_the_same_later(const Word& word) {
  return !word.is_operator &&
         (word.literal || !(runs_command(word.raw) ||
                            contains_any(word.raw, {"*", "?", "[", "<(", ">(", "RANDOM", "EPOCH"})));
}

// The program and its arguments, or nothing if the command is more than that.
Strings words_of_one_program(const config::Config& config, const Placeholders& placeholders) {
  constexpr const char* kKey = "run.command";
  Strings texts;
  if (!config.value(kKey).is_string()) {
    for (const std::string& word : config.list(kKey)) texts.push_back(placeholders.fill(word, kKey));
    return texts;
  }
  for (const Word& word : shell_words(trim(placeholders.fill_shell(config.text(kKey), kKey)))) {
    if (!expands_the_same_later(word)) return {};
    const bool is_prefix = texts.empty() && (word.raw == "exec" || contains(word.raw, "="));
    if (!is_prefix) texts.push_back(word.text);
  }
  return texts;
}

WarmStart for_target(const char* variable, const std::string& name) {
  if (name.starts_with('~') || contains(name, "$"))
    return {.obstacle = "the shell has to expand the name " + name};
  return {{{variable, name}}};
}

WarmStart read_python_options(const Strings& words) {
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!word.starts_with('-')) return for_target("RUN_PYTHON_SCRIPT", word);
    // The rest of the word after one of these letters is a value, or else the next word is.
    const size_t with_value = word.find_first_of("mWX");
    if (word.find_first_of("-cEIS", 1) < with_value)
      return {.obstacle = "Python is started with the option " + word};
    if (with_value == std::string::npos) continue;
    std::string value = word.substr(with_value + 1);
    if (value.empty() && ++i < words.size()) value = words[i];
    if (word[with_value] == 'm') return for_target("RUN_PYTHON_MODULE", value);
  }
  return {};
}

// These only provide an environment, so a second copy beside the running rank does no harm.
bool is_harmless(const Strings& wrapper) {
  const Strings known{"env", "nice", "numactl",   "taskset",     "stdbuf", "conda",   "mamba", "micromamba",
                      "uv",  "pixi", "apptainer", "singularity", "enroot", "shifter", "ch-run"};
  const auto is_script = [](const std::string& word) {
    return word.ends_with(".sh") || has({"sh", "bash", "zsh"}, program_name(word));
  };
  return wrapper.empty() ||
         (has(known, program_name(wrapper.front())) && std::ranges::none_of(wrapper, is_script));
}

std::string find_what_would_run_early(const config::Config& config) {
  const Strings wrapper = config.list("launch.wrapper");
  const std::string set_up = join(config.list(kRankSetup), "\n");
  if (contains(command_text(config) + set_up + join(wrapper, " "), "RUN_CHECKPOINT"))
    return "the command needs RUN_CHECKPOINT before Python starts; use recovery.resume_args";
  if (config.value("recovery.warm_start") == true || (set_up.empty() && is_harmless(wrapper))) return "";
  return std::string(set_up.empty() ? "launch.wrapper" : kRankSetup) +
         " would have to run while the attempt before still trains; recovery.warm_start = true allows that";
}

}  // namespace

WarmStart plan_warm_start(const config::Config& config, const Placeholders& placeholders) {
  if (config.value("recovery.warm_start") == false || config.resumable() == false ||
      config.count("recovery.max_restarts") == 0 || !contains_any(command_text(config), {"python", ".py"}))
    return {};
  const Strings words = words_of_one_program(config, placeholders);
  if (words.empty() || !is_python(words.front()))
    return {.obstacle = "run.command is not a single call of python with fixed arguments"};
  WarmStart plan = read_python_options(words);
  if (plan.variables.empty()) return plan;
  if (!config.list("launch.wrapper").empty()) plan.variables["RUN_IN_WRAPPER"] = "1";
  if (config.has("recovery.checkpoint_glob")) plan.variables["RUN_OWN_CHECKPOINTS"] = "1";
  plan.obstacle = find_what_would_run_early(config);
  return plan;
}

}  // namespace run::plan
