#include "submit/earlier_run.hpp"

#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "config/after.hpp"
#include "config/load.hpp"
#include "config/toml.hpp"
#include "plan/script.hpp"
#include "runs/checkpoints.hpp"
#include "submit/new_run.hpp"
#include "supervisor/dependencies.hpp"
#include "view/leaderboard.hpp"

namespace run::submit {

using config::kAfterCheckpoint;
using config::kAfterRunDir;

store::RunFolder run_or_best_point(const store::Target& target, const Env& env) {
  if (!target.sweep) return target.runs.front();
  const store::Sweep& sweep = *target.sweep;
  const runs::Runs points = runs::query_status(target.runs, {env});
  const view::Leaderboard board = view::rank_sweep(sweep, points);
  const view::Summary& best = board.points.front();
  if (!best.score || std::isnan(*best.score)) {
    throw Error(
        fmt::format("{} has no best point, as none has a finite {}", sweep.label(), board.ranking.metric),
        "name one of its points instead");
  }
  if (const auto missing = std::ranges::count_if(board.points, [](const view::Summary& one) {
        return !one.score && one.state() != store::State::kPruned;
      }))
    warn("{} of {} cannot be ranked, for lack of a {} so far", count_of(missing, "point"), sweep.label(),
         board.ranking.metric);
  note("the best point of {} is {}, with {} {:.5g}", sweep.label(), best.run->folder.dir.filename().string(),
       board.ranking.metric, *best.score);
  return best.run->folder;
}

ChosenRun choose_run(const store::Target& target, const Env& env) {
  const store::RunFolder folder = run_or_best_point(target, env);
  if (target.sweep && target.sweep->ranks_by_best && is_dir(folder.checkpoints() / "best"))
    return {folder, folder.checkpoints() / fs::read_symlink(folder.checkpoints() / "best")};
  if (target.sweep && target.sweep->ranks_by_best)
    warn(
        "{} has no checkpoint `best`, so its newest is taken, which may be worse than its score; "
        "checkpoint.keep_best and train.monitor keep the best",
        folder.label());
  const runs::NewestCheckpoint newest = runs::newest_checkpoint(folder, store::read_history(folder));
  if (!newest.error.empty()) throw Error(newest.error);
  return {folder, newest.path ? std::optional(folder.dir / *newest.path) : std::nullopt};
}

Error missing_checkpoint(const store::RunFolder& earlier) {
  return Error(earlier.label() + " has no checkpoint for {after.checkpoint}",
               "use {after.run_dir}, and the path of the program's file in it");
}

void name_earlier_run(std::span<config::Config> configs, const Strings& after, const Env& env) {
  const auto dir = after.empty() ? std::nullopt : std::optional(store::find_target(after.front(), env).dir());
  bool has_warned = false;
  for (config::Config& config : configs) {
    if (!config::uses_earlier_run(config)) {
      // A resume finds the paths of the first start in place of the placeholders of [params].
      const auto first = config.find<std::string>(kAfterRunDir);
      if (dir && first && !is_within(*first, *dir) && !std::exchange(has_warned, true))
        warn("the config keeps the paths that it has from {}; give new ones as KEY=VALUE", *first);
      continue;
    }
    if (dir) config = config::with_values(config, {{kAfterRunDir, *dir}, {kAfterCheckpoint, nullptr}});
    if (config.names_in("after").empty() && !std::exchange(has_warned, true))
      warn(
          "{{after.run_dir}} and {{after.checkpoint}} are left as they are; add --after RUN to fill them in");
  }
}

void resolve_after(std::span<config::Config> configs, const Env& env) {
  std::map<std::string, ChosenRun> chosen;
  for (config::Config& config : configs) {
    if (config.names_in("after").empty() || !config::uses_earlier_run(config)) continue;
    if (config.has(kAfterRunDir) && !config.has(kAfterCheckpoint)) {
      const std::string dir = config.text(kAfterRunDir);
      if (!chosen.contains(dir)) chosen.emplace(dir, choose_run(store::find_target(dir, env), env));
      const auto& [folder, checkpoint] = chosen.at(dir);
      if (!checkpoint && config::uses_placeholder(config, kAfterCheckpoint)) throw missing_checkpoint(folder);
      config =
          config::with_values(config, {{kAfterRunDir, folder.dir}, {kAfterCheckpoint, or_null(checkpoint)}});
    }
    config = config::with_after_filled_in(config);
  }
}

int resolve_after_at_start(const supervisor::Context& run) {
  if (!run.config.has(kAfterRunDir)) return 0;
  config::Config config = run.config;
  try {
    resolve_after({&config, 1}, run.env);
    replace_file(run.folder.config(), config::to_toml(config));
    replace_file(run.folder.script(),
                 plan::render_script(job_for(config, run.folder, store::read_info(run.folder))));
  } catch (const Error& error) {
    return supervisor::cancel_before_start(run, error.what(), error.hint());
  }
  return 0;
}

}  // namespace run::submit
