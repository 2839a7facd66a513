#include "cli/program_checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/process.hpp"
#include "cli/code.hpp"
#include "plan/program_warnings.hpp"
#include "store/run_info.hpp"
#include "supervise/program_source.hpp"

namespace run::cli {
namespace {

constexpr const char* kConfigVariable = "RUN_CONFIG";

// A program that links run::train has the variable's name in it, as has any other that reads the config.
bool starts_binary_that_reads_config(const config::Config& config, const Env& env) {
  static std::map<std::string, bool> known;  // else each point of a sweep would read the binary again
  return std::ranges::any_of(command_words(config), [&](const std::string& word) {
    if (!known.contains(word)) {
      const auto file = contains(word, "/") ? std::optional(fs::path(word)) : find_program(word, env);
      known[word] = file && binary_mentions(*file, kConfigVariable);
    }
    return known[word];
  });
}

std::string describe_unread(const std::string& key, const config::Config& config, bool is_swept) {
  const std::string advice = config.uses_recipe()
                                 ? "the built-in recipes take no [params]"
                                 : fmt::format("pass it to the program as {{{}}} in run.command", key);
  return fmt::format("nothing reads {}{}; {}", key, is_swept ? ", so sweeping over it changes nothing" : "",
                     advice);
}

// A run's config.toml holds its settings, but not its code.
std::optional<std::string> check_config_of_earlier_run(const config::Config& config) {
  const store::RunFolder earlier{fs::weakly_canonical(fs::absolute(config.file())).parent_path()};
  if (config.uses_recipe() || fs::path(config.file()).filename() != earlier.config().filename() ||
      !is_file(earlier.info()))
    return std::nullopt;
  const store::RunInfo info = store::read_info(earlier);
  if (is_within(fs::current_path(), earlier.dir)) return std::nullopt;
  return fmt::format(
      "this has the settings of {}, but today's code in {}; {}", earlier.label(), fs::current_path().string(),
      info.snapshot_of ? "for that run's code, submit it from " + info.work_dir(earlier).string()
                       : "that run kept no snapshot of its code");
}

}  // namespace

Strings unread_keys(const config::Config& config, const Env& env) {
  Strings keys = plan::keys_left_to_program(config);
  if (keys.empty() || contains(supervise::read_program_source(config, "."), kConfigVariable) ||
      starts_binary_that_reads_config(config, env))
    return {};
  return keys;
}

Strings check_program(const config::Sweep& sweep, const Env& env) {
  Strings warnings;
  const auto add = [&](const std::string& warning) {
    if (!has(warnings, warning)) warnings.push_back(warning);
  };
  if (const auto warning = check_config_of_earlier_run(sweep.points.front())) add(*warning);
  for (const config::Config& config : sweep.points) {
    for (const std::string& key : unread_keys(config, env))
      add(describe_unread(key, config, has(sweep.keys, key)));
    std::ranges::for_each(plan::program_warnings(config, supervise::read_program_source(config, ".")), add);
  }
  return warnings;
}

}  // namespace run::cli
