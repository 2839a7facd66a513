#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "cli/invocation.hpp"
#include "cli/launch.hpp"

namespace run::cli {

// A subcommand, and what to do once its options are parsed. The action returns the exit status.
struct Subcommand {
  CLI::App* parser;
  std::function<int(const Invocation&)> action;
};

Subcommand add_submit(CLI::App& app);
Subcommand add_resume(CLI::App& app);
Subcommand add_status(CLI::App& app);
Subcommand add_why(CLI::App& app);
Subcommand add_wait(CLI::App& app);
Subcommand add_stop(CLI::App& app);
Subcommand add_cancel(CLI::App& app);
Subcommand add_env(CLI::App& app);
Subcommand add_worker(CLI::App& app);
Subcommand add_supervise(CLI::App& app);

inline void add_run(CLI::App& parser, std::string& name) {
  parser.add_option("run", name, "A folder, name/run_3, a name, a job id, or last (the default)")
      ->type_name("RUN");
}

inline void add_overrides(CLI::App& parser, Strings& overrides) {
  parser.add_option("overrides", overrides, "Change config keys, as in resources.nodes=4")
      ->type_name("KEY=VALUE");
}

inline void add_launch_flags(CLI::App& parser, LaunchOptions& options) {
  auto* local =
      parser.add_flag("--local", options.local, "Run one node's ranks on this machine, in the foreground");
  parser.add_flag("--here", options.here, "Run in the allocation that this shell is in, in the foreground")
      ->excludes(local);
  parser.add_flag("--wait", options.wait, "Wait for the run; exit 0 if it completes, and 1 if not");
  parser.add_flag("--json", options.json, R"(Print {"run_dir", "job_id"} in place of the folder)");
}

}  // namespace run::cli
