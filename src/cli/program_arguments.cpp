#include "cli/program_arguments.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/program_checks.hpp"
#include "config/load.hpp"

namespace run::cli {
namespace {

// Words after `--` have always set config keys, and still do if all are keys and one of them has an effect.
std::optional<config::Sweep> load_as_overrides(const std::string& file, Strings overrides,
                                               const Strings& words, const Env& env) {
  overrides.insert(overrides.end(), words.begin(), words.end());
  try {
    config::Sweep sweep = config::load_sweep(file, overrides, env);
    const Strings unread = unread_keys(sweep.points.front(), env);
    const auto is_unread = [&](const std::string& word) {
      return has(unread, word.substr(0, word.find('=')));
    };
    if (!std::ranges::all_of(words, is_unread)) return sweep;
  } catch (const UsageError&) {
    return std::nullopt;
  }
  return std::nullopt;
}

config::Config with_arguments(const config::Config& config, const Strings& words) {
  if (config.uses_recipe()) {
    throw UsageError("the words after -- are for run.command, which is not set",
                     "set config keys before any --, as in optimizer.lr=3e-4");
  }
  Json command = config.value("run.command");
  if (command.is_string() &&
      trim(replace_all(config.text("run.command"), "\\\n", "")).find_first_of("|;&#\n") !=
          std::string::npos) {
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
                                  const Invocation& invocation) {
  const Strings& argv = invocation.argv;
  const Strings words(
      argv.begin() + std::min(std::ssize(argv), static_cast<ptrdiff_t>(count_own_words(argv)) + 1),
      argv.end());
  if (auto sweep = words.empty() ? std::nullopt : load_as_overrides(file, overrides, words, invocation.env)) {
    warn("the words after -- are all config keys, so they change the config and do not reach the program");
    return std::move(*sweep);
  }
  config::Sweep sweep = config::load_sweep(file, overrides, invocation.env);
  if (!words.empty()) {
    for (config::Config& config : sweep.points) config = with_arguments(config, words);
  }
  return sweep;
}

}  // namespace run::cli
