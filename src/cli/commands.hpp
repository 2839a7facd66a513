#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "store/find.hpp"
#include "submit/invocation.hpp"
#include "submit/launch.hpp"

// The option parsers are the only list of commands. The help, the completions and the manual are all made
// from them.
namespace run::cli {

using submit::Invocation;

// A subcommand, and what to do once its options are parsed. The action returns the exit status.
struct Subcommand {
  CLI::App* parser;
  std::function<int(const Invocation&)> action;
};

Subcommand add_init(CLI::App& app);
Subcommand add_doctor(CLI::App& app);
Subcommand add_submit(CLI::App& app);
Subcommand add_ls(CLI::App& app);
Subcommand add_status(CLI::App& app);
Subcommand add_logs(CLI::App& app);
Subcommand add_watch(CLI::App& app);
Subcommand add_top(CLI::App& app);
Subcommand add_stacks(CLI::App& app);
Subcommand add_shell(CLI::App& app);
Subcommand add_debug(CLI::App& app);
Subcommand add_nodes(CLI::App& app);
Subcommand add_why(CLI::App& app);
Subcommand add_report(CLI::App& app);
Subcommand add_export(CLI::App& app);
Subcommand add_wait(CLI::App& app);
Subcommand add_stop(CLI::App& app);
Subcommand add_cancel(CLI::App& app);
Subcommand add_resume(CLI::App& app);
Subcommand add_evaluate(CLI::App& app);
Subcommand add_diff(CLI::App& app);
Subcommand add_tag(CLI::App& app);
Subcommand add_rm(CLI::App& app);
Subcommand add_completion(CLI::App& app);
Subcommand add_manual(CLI::App& app);
Subcommand add_schema(CLI::App& app);
Subcommand add_env(CLI::App& app);
Subcommand add_worker(CLI::App& app);
Subcommand add_supervise(CLI::App& app);

// Returns the completions for the last of the words that follow `run`. Each is a line, with a tab before its
// description. The line ":files" tells the shell to offer file names too.
std::string complete(const CLI::App& app, const Strings& words, const Env& env);

// The options of a command that shows one run or sweep.
struct ShowOptions {
  std::string run = "last";
  bool json = false;
};

constexpr const char* kRunHelp = "A folder, name/run_3, name/sweep_2, a name, a job id, or last";

inline void add_examples(CLI::App& parser, const Strings& lines) {
  parser.footer((lines.size() == 1 ? "Example:\n  " : "Examples:\n  ") + join(lines, "\n  "));
}

inline CLI::Validator at_least(int64_t least) {
  const auto check = [least](const std::string& text) {
    return parse_count(text) >= least
               ? ""
               : "give a whole number from " + std::to_string(least) + " on, not " + text;
  };
  return {check, ""};
}

// `type` stands for the value in the help, and tells the completion what to offer.
template <typename T>
CLI::Option* add_option(CLI::App& parser, const char* name, const char* type, T& value,
                        const std::string& help) {
  return parser.add_option(name, value, help)->type_name(type);
}

inline void add_run(CLI::App& parser, std::string& name) {
  add_option(parser, "run", "RUN", name, kRunHelp + std::string(" (the default)"));
}

inline void add_overrides(CLI::App& parser, Strings& overrides) {
  add_option(parser, "overrides", "KEY=VALUE", overrides, "Change config keys, as in resources.nodes=4");
}

inline void add_launch_flags(CLI::App& parser, submit::LaunchOptions& options) {
  auto* local =
      parser.add_flag("--local", options.local, "Run one node's ranks on this machine, in the foreground");
  parser.add_flag("--here", options.here, "Run in the allocation that this shell is in, in the foreground")
      ->excludes(local);
  add_option(parser, "--after", "RUN", options.after, "Start only once that run or sweep has completed")
      ->allow_extra_args(false);
  parser.add_flag("--wait", options.wait, "Wait for the run; exit 0 if it completes, and 1 if not");
  parser.add_flag("--follow", options.follow, "The same, showing its logs meanwhile");
  parser.add_flag("--json", options.json, R"(Print {"run_dir", "job_id"} in place of each folder)");
}

}  // namespace run::cli
