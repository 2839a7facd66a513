#include <poll.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "view/listing.hpp"
#include "view/waiting.hpp"

namespace run::cli {
namespace {

struct LogsOptions {
  std::string run = "last";
  view::LogChoice choice;
  bool follow = false;
};

// Detects a closed pipe without writing to it, as when `head` has exited and the log is silent.
bool reader_has_left() {
  pollfd out{STDOUT_FILENO, 0, 0};
  return poll(&out, 1, 0) > 0;
}

void explain_no_log(const store::Target& target, const LogsOptions& options) {
  const store::RunFolder& run = target.runs.front();
  if (options.choice.rank && is_file(run.rank_log(0))) {
    int ranks = 1;
    while (is_file(run.rank_log(ranks))) ++ranks;
    const std::string problem =
        fmt::format("{} has no log of rank {}", target.label(), options.choice.rank.value_or(0));
    if (!options.follow)
      throw UsageError(problem, fmt::format("it has had {}, counted from 0", count_of(ranks, "rank")));
    warn("{} so far", problem);
  } else if (!options.follow) {
    note("{} has no such log yet; -f waits for it", target.label());
  }
}

int show_logs(const LogsOptions& options, const Env& env) {
  const store::Target target = store::find_target(options.run, env);
  view::LogReader logs(target, options.choice, write_stdout);
  if (!logs.has_found_any()) explain_no_log(target, options);
  if (!logs.catch_up(/*last=*/!options.follow) || !options.follow) return 0;
  bool is_read = true;
  const auto ended = runs::await_end(target.runs, env, Signals::endings(),
                                     {view::ProgressNotes(target), [&] {
                                        return is_read = logs.catch_up(/*last=*/false) && !reader_has_left();
                                      }});
  if (!ended) return is_read ? kExitInterrupted : 0;
  if (logs.catch_up(/*last=*/true))
    note("{} has ended: {}", target.label(),
         target.sweep ? view::states_of(*ended) : name_of(ended->front().status.state));
  return 0;
}

}  // namespace

Subcommand add_logs(CLI::App& app) {
  const auto options = std::make_shared<LogsOptions>();
  CLI::App* parser = app.add_subcommand("logs", "Print a run's logs, merged or by rank, and follow them");
  add_run(*parser, options->run);
  parser->add_flag("-f,--follow", options->follow,
                   "Go on, through restarts and requeues, until the run ends");
  auto* rank =
      add_option(*parser, "--rank", "N", options->choice.rank, "Only this rank's")->check(at_least(0));
  parser->add_flag("--job", options->choice.job, "Only what Slurm, setup.job and run itself said")
      ->excludes(rank);
  add_option(*parser, "-n,--lines", "N", options->choice.lines, "Only the last so many lines of each log")
      ->check(at_least(0));
  add_examples(*parser, {"run logs -f", "run logs gpt/run_3 --rank 5 -n 50"});
  return {parser, [=](const Invocation& invocation) { return show_logs(*options, invocation.env); }};
}

}  // namespace run::cli
