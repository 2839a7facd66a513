#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/signals.hpp"
#include "base/version.hpp"
#include "cli/commands.hpp"
#include "monitor/nvml.hpp"
#include "submit/program_arguments.hpp"

namespace run::cli {
namespace {

// Repairs what the parent process may have passed on: closed standard files, and an ignored SIGCHLD, with
// which we could not wait for children.
void normalise_process() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) std::ignore = open("/dev/null", O_RDWR);
  }
  std::ignore = signal(SIGCHLD, SIG_DFL);
  for (const int number : {SIGPIPE, SIGXFSZ})
    std::ignore = signal(number, SIG_IGN);  // a write then fails with an error
}

void reject_unknown_command(const std::string& word, const std::vector<Subcommand>& commands) {
  Strings names;
  for (const Subcommand& command : commands) names.push_back(command.parser->get_name());
  if (word.starts_with('-') || has(names, word)) return;
  const std::string nearest =
      std::ranges::min(names, {}, [&](const std::string& name) { return edit_distance(word, name); });
  std::string hint = "the commands are " + join(names, ", ");
  if (edit_distance(word, nearest) <= 2) hint = "did you mean run " + nearest + "?";
  if (word.ends_with(".toml")) hint = "did you mean run submit " + shell_quote(word) + "?";
  throw UsageError("there is no command '" + word + "'", hint);
}

// Setting up all parsers takes as long as loading the program. So the three commands that a launch runs set
// up only their own.
std::vector<Subcommand> add_commands(CLI::App& app, std::string_view wanted) {
  if (wanted == "submit") return {add_submit(app)};
  if (wanted == "supervise") return {add_supervise(app)};
  if (wanted == "worker") return {add_worker(app)};
  return {add_init(app),   add_doctor(app), add_submit(app), add_ls(app),         add_status(app),
          add_logs(app),   add_watch(app),  add_top(app),    add_stacks(app),     add_shell(app),
          add_debug(app),  add_why(app),    add_nodes(app),  add_report(app),     add_export(app),
          add_wait(app),   add_stop(app),   add_cancel(app), add_resume(app),     add_evaluate(app),
          add_diff(app),   add_tag(app),    add_rm(app),     add_completion(app), add_manual(app),
          add_schema(app), add_env(app),    add_worker(app), add_supervise(app)};
}

int dispatch(int argc, char** argv) {
  if (argc > 1 && argv[1] == monitor::kWatchGpusCommand) return monitor::watch_gpus({argv + 2, argv + argc});
  CLI::App app("Trains on Slurm from one TOML file.", "run");
  app.set_version_flag("--version", "run " + std::string(kVersion));
  app.require_subcommand(0, 1);
  const std::string_view first = argc > 1 ? argv[1] : "";
  const std::vector<Subcommand> commands = add_commands(app, first);
  add_examples(app, {"run init --from job.sbatch", "run doctor job.toml", "run submit job.toml", "run watch",
                     "run submit --help"});
  if (first == "__complete") {
    write_stdout(complete(app, {argv + 2, argv + argc}, current_env()));
    return 0;
  }
  if (first == "help") {
    if (argc > 2) reject_unknown_command(argv[2], commands);
    write_stdout(argc > 2 && argv[2][0] != '-' ? app.get_subcommand(argv[2])->help("run") : app.help());
    return 0;
  }
  if (argc > 1) reject_unknown_command(argv[1], commands);
  try {
    const Strings words(argv, argv + argc);
    const auto own = first == "shell" ? static_cast<size_t>(std::ranges::find(words, "--") - words.begin())
                                      : submit::count_own_words(words);
    app.parse(static_cast<int>(own), argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto chosen = app.get_subcommands();
    const std::string command = chosen.empty() ? "" : chosen.front()->get_name() + " ";
    const bool maybe_key = contains(error.what(), "not expected") && contains(error.what(), "--") &&
                           has({"submit ", "resume ", "doctor ", "worker "}, command);
    throw UsageError(
        error.what(),
        fmt::format("{}see run {}--help",
                    maybe_key ? "a config key takes no dashes: resources.nodes=2; " : "", command));
  }
  for (const Subcommand& command : commands) {
    if (command.parser->parsed()) return command.action({{argv, argv + argc}, current_env()});
  }
  write_stderr(app.help());
  return kExitUsage;
}

}  // namespace
}  // namespace run::cli

int main(int argc, char** argv) {
  try {
    run::cli::normalise_process();
    return run::cli::dispatch(argc, argv);
  } catch (const std::exception& error) {
    const int status = run::report(error);
    return run::Signals::ending_is_pending() ? run::kExitInterrupted : status;
  }
}
