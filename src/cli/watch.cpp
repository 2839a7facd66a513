#include <fmt/format.h>
#include <unistd.h>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "view/dashboard.hpp"
#include "view/screen.hpp"
#include "view/waiting.hpp"

namespace run::cli {
namespace {

using namespace std::chrono_literals;

// Changes whenever the events say something that Slurm's last answer may not.
std::string milestones_of(const runs::Runs& runs) {
  std::string text;
  for (const auto& [folder, history, status] : runs) {
    const store::Attempt* attempt = history.current_attempt();
    text +=
        fmt::format("{} {} {} {};", history.next_launch(), history.next_attempt(), history.requests.size(),
                    attempt != nullptr && (attempt->verdict || attempt->final_state()));
  }
  return text;
}

// Reads the runs anew for each picture, but asks Slurm only now and then.
class Watcher {
 public:
  Watcher(store::Target target, const Env& env, const view::Screen& screen)
      : target_(std::move(target)), asking_{env, screen.fd()}, screen_(screen) {}

  const runs::Runs& look() {
    runs::Runs runs = runs::read_runs(target_.runs, store::Depth::kUsual, /*lenient=*/true);
    const std::string milestones = milestones_of(runs);
    const auto age = Clock::now() - asked_at_;
    if (runs.size() == runs_.size() && age < (milestones == milestones_ ? 20s : 2s)) {
      for (size_t i = 0; i < runs.size(); ++i) {
        runs_[i].status = runs::recorded_end(runs[i].history).value_or(runs_[i].status);
        runs_[i].history = std::move(runs[i].history);
      }
      return runs_;
    }
    runs::check_runs(runs, asking_);
    if (screen_.has_event() && !runs::check_errors_of(runs).empty())
      return runs_;  // a key has cut the question short
    asked_at_ = Clock::now();
    milestones_ = milestones;
    return runs_ = std::move(runs);
  }

 private:
  store::Target target_;
  runs::QueryOptions asking_;
  const view::Screen& screen_;
  runs::Runs runs_;
  std::string milestones_;
  Clock::time_point asked_at_;
};

int watch_run(const std::string& name, const Env& env) {
  const store::Target target = store::find_target(name, env);
  if (isatty(STDOUT_FILENO) == 0 || lookup(env, "TERM") == "dumb")
    throw UsageError("watch needs a terminal", "use `run status` or `run logs -f`, or give ssh -t");
  view::Screen screen;
  Watcher watcher(target, env, screen);
  screen.draw({"looking for " + view::one_line(target.label())});
  for (int64_t log = 0;;) {
    if (const runs::Runs& runs = watcher.look(); !runs.empty())
      screen.draw(view::render_dashboard(target, runs, log, view::Style::of(STDOUT_FILENO, env),
                                         view::Screen::rows()));
    const auto keys = screen.wait(1s + std::ssize(target.runs) * 5ms);
    if (!keys) return kExitInterrupted;
    if (contains(*keys, "q") || *keys == "\x1b") return 0;
    log += std::ranges::count(*keys, 'n') - std::ranges::count(*keys, 'p');
  }
}

}  // namespace

Subcommand add_watch(CLI::App& app) {
  const auto name = std::make_shared<std::string>("last");
  CLI::App* parser =
      app.add_subcommand("watch", "Keep a run's status and the end of its log on the screen; q quits");
  add_run(*parser, *name);
  add_examples(*parser, {"run watch gpt"});
  return {parser, [name](const submit::Invocation& invocation) { return watch_run(*name, invocation.env); }};
}

}  // namespace run::cli
