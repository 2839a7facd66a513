#include "submit/program_checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/process.hpp"
#include "plan/program.hpp"
#include "plan/program_warnings.hpp"
#include "store/run_info.hpp"
#include "submit/freeze_code.hpp"
#include "supervisor/program_source.hpp"

namespace run::submit {
namespace {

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

}  // namespace

Strings check_program(const config::Sweep& sweep, const Env& env) {
  Strings warnings;
  const auto add = [&](const std::string& warning) {
    if (!has(warnings, warning)) warnings.push_back(warning);
  };
  if (const auto warning = check_config_of_earlier_run(sweep.points.front())) add(*warning);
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
