#include "submit/program_arguments.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "config/keys.hpp"
#include "config/load.hpp"
#include "plan/program.hpp"
#include "plan/program_warnings.hpp"
#include "plan/shell.hpp"
#include "supervisor/program_source.hpp"

namespace run::submit {
namespace {

// For backward compatibility, the words after `--` set config keys if all of them are config keys. The
// exception is Hydra's own overrides, such as model.depth=4, where the config key would have no effect.
bool are_config_keys(const config::Config& config, const Strings& words) {
  const auto key_of = [](const std::string& word) { return word.substr(0, word.find('=')); };
  const auto is_key = [&](const std::string& word) {
    return contains(word, "=") && config::find_key(key_of(word), config.uses_recipe()) != nullptr;
  };
  const auto has_no_effect = [&](const std::string& word) {
    return !word.starts_with("params.") && plan::is_left_to_program(config, key_of(word));
  };
  if (!std::ranges::all_of(words, is_key)) return false;
  return !std::ranges::all_of(words, has_no_effect) ||
         !plan::imports(supervisor::read_program_source(config, "."), "hydra");
}

// Whether a word that is appended to the shell text becomes an argument of its one command.
bool ends_in_its_only_command(const std::string& text) {
  const auto commands = plan::commands_in(std::string(trim(text)) + " appended");
  const auto is_pipe = [](const plan::Word& word) { return word.is_operator && word.raw.starts_with('|'); };
  return commands.size() == 1 && commands.front().words.back().text == "appended" &&
         std::ranges::none_of(commands.front().words, is_pipe);
}

config::Config with_arguments(const config::Config& config, const Strings& words) {
  if (config.uses_recipe()) {
    throw UsageError("the words after -- are for run.command, which is not set",
                     "set config keys before any --, as in optimizer.lr=3e-4");
  }
  Json command = config.value("run.command");
  if (command.is_string() && !ends_in_its_only_command(config.text("run.command"))) {
    throw UsageError(
        "run.command is more than one command, so it is unclear which the words after -- are for",
        "put a placeholder such as {params.lr} where they belong, and set params.lr=3 instead");
  }
  for (const std::string& word : words) {
    if (!is_utf8(word)) throw UsageError("a word after -- is not UTF-8 text", "a config holds only UTF-8");
    if (command.is_array()) command.push_back(word);
    if (command.is_string())
      command = std::string(trim(command.get<std::string>())) + " " + shell_quote(word);
  }
  return config::with_values(config, {{"run.command", command}});
}

}  // namespace

size_t count_own_words(const Strings& argv) {
  if (argv.size() < 2 || !has({"submit", "doctor"}, argv[1])) return argv.size();
  const auto dashes = std::ranges::find(argv, "--");
  // In `run submit -- job.toml`, the dashes only end the options.
  const bool names_config = std::any_of(argv.begin() + 2, dashes, [](const std::string& word) {
    return word.ends_with(".toml") || word.starts_with("/dev/") || is_file(word);
  });
  return names_config ? static_cast<size_t>(dashes - argv.begin()) : argv.size();
}

config::Sweep load_with_arguments(const std::string& file, const Strings& overrides,
                                  const Invocation& invocation, const config::Draws& earlier) {
  const Strings& argv = invocation.argv;
  const Strings words(
      argv.begin() + std::min(std::ssize(argv), static_cast<ptrdiff_t>(count_own_words(argv)) + 1),
      argv.end());
  config::Sweep sweep = config::load_sweep(file, overrides, invocation.env, earlier);
  if (words.empty()) return sweep;
  if (are_config_keys(sweep.points.front(), words)) {
    warn(
        "the words after -- are all config keys, so they change the config; if they are for your program, "
        "add them to run.command");
    Strings all = overrides;
    all.insert(all.end(), words.begin(), words.end());
    return config::load_sweep(file, all, invocation.env, earlier);
  }
  for (config::Config& config : sweep.points) config = with_arguments(config, words);
  return sweep;
}

}  // namespace run::submit
