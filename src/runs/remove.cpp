#include "runs/remove.hpp"

#include <fmt/format.h>

#include <set>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/random.hpp"
#include "checkpoint/own_files.hpp"
#include "checkpoint/prune.hpp"
#include "checkpoint/verify.hpp"
#include "config/toml.hpp"
#include "runs/checkpoints.hpp"
#include "runs/status_query.hpp"
#include "store/evaluations.hpp"
#include "store/identity.hpp"
#include "store/run_info.hpp"

namespace run::runs {
namespace {

// The paths that a run has been given: what it waits for, where it starts, and each value of its config that
// is a path.
std::vector<fs::path> paths_used_by(const Run& run) {
  const store::RunInfo info = store::read_info(run.folder);
  Strings words{info.cwd};
  if (const store::Launch* launch = run.history.current_launch())
    std::ranges::copy(launch->after, std::back_inserter(words));
  for (const Json& value : config::read_unchecked(run.folder.config())) {
    for (const Json& item : value.is_array() ? value : Json::array({value})) {
      if (!item.is_string()) continue;
      words.push_back(item);
      std::string text = item;
      std::ranges::replace_if(text, [](char c) { return contains("=\"'\n;", {&c, 1}); }, ' ');
      std::ranges::move(split(text, ' '), std::back_inserter(words));
    }
  }
  std::vector<fs::path> paths;
  for (const std::string& word : words) {
    std::error_code error;
    if (contains(word, "/")) paths.push_back(fs::weakly_canonical(info.cwd / word, error));
  }
  return paths;
}

void check_not_needed(const std::vector<store::Target>& targets, const Env& env) {
  std::vector<store::Target> all = store::find_matching({}, env);
  for (const store::Target& target : targets)
    std::ranges::move(store::targets_of_name(target.dir().parent_path()), std::back_inserter(all));
  Runs others = read_runs(store::runs_of(all), store::Depth::kLatest, /*lenient=*/true);
  check_runs(others, {env, -1, slurm::kControllerTimeout});
  for (const Run& other : others) {
    if (other.status.has_ended()) continue;
    for (const fs::path& path : paths_used_by(other)) {
      const auto needed =
          std::ranges::find_if(targets, [&](const store::Target& one) { return is_within(path, one.dir()); });
      if (needed == targets.end()) continue;
      throw Error(fmt::format("{} is {}, and needs {}, so nothing was removed", other.folder.label(),
                              name_of(other.status.state), needed->label()),
                  "wait for it, or end it with: run cancel " + shell_quote(other.folder.label()));
    }
  }
}

bool is_whole_sweep(const store::Target& target) {
  return target.sweep && store::points_of(*target.sweep).size() == target.runs.size();
}

bool lies_in_folder(const fs::path& path, const store::RunFolder& folder) {
  return is_within(fs::canonical(path.parent_path()), fs::canonical(folder.dir));
}

std::vector<fs::path> older_committed(const store::RunFolder& folder) {
  const auto valid = checkpoint::newest_valid(folder.checkpoints());
  if (!valid) return {};
  std::vector<checkpoint::Checkpoint> all = checkpoint::list_checkpoints(folder.checkpoints());
  std::erase_if(all, [](const checkpoint::Checkpoint& one) { return !one.manifest; });
  const auto keep = std::ranges::find(all, valid->dir, &checkpoint::Checkpoint::dir) - all.begin() + 1;
  return checkpoint::prunable(std::move(all), static_cast<size_t>(keep));
}

// A file with "best" in its name is likely the one that the user wants most, and a link such as last.ckpt
// needs its target.
std::vector<fs::path> older_own_files(const checkpoint::Pattern& pattern) {
  const store::RunFolder& folder = pattern.folder();
  const auto newest = checkpoint::newest_whole_file(pattern, store::read_history(folder));
  if (!newest) return {};
  std::vector<fs::path> older;
  std::set<fs::path> kept;
  for (const store::CheckpointFile& file : pattern.matches()) {
    const fs::path path = folder.dir / file.path;
    if (file.time < newest->time && !contains(lower(file.path), "best") && !fs::is_symlink(path)) {
      older.push_back(path);
    } else {
      kept.insert(fs::canonical(path));
    }
  }
  std::erase_if(older, [&](const fs::path& path) {
    return std::ranges::any_of(kept,
                               [&](const fs::path& one) { return is_within(one, fs::canonical(path)); });
  });
  return older;
}

void add_older_checkpoints(const store::RunFolder& folder, Removal& removal) {
  const auto pattern = pattern_of(folder);
  std::vector<fs::path> paths = pattern ? older_own_files(*pattern) : older_committed(folder);
  // An evaluation that has failed can be resumed, and still needs its checkpoint, unless it has been removed.
  for (const store::Evaluation& one : store::list_evaluations(folder)) {
    if (one.is_submitted() && !is_dir(one.run_link()) && !one.checkpoint.empty() &&
        examine(one.dir / one.checkpoint))
      paths.push_back(one.dir / one.checkpoint);
  }
  if (std::erase_if(paths, [&](const fs::path& path) { return !lies_in_folder(path, folder); }) > 0)
    removal.notes.push_back("checkpoints of " + folder.label() +
                            " stay, since a link leads out of its folder to them");
  std::ranges::move(paths, std::back_inserter(removal.paths));
}

std::vector<Removal> with_states(std::vector<Removal> removals) {
  for (Removal& removal : removals) {
    for (const store::RunFolder& run : removal.target.runs) {
      removal.states.push_back(fmt::format("{} {}", store::find_run_id(run).value_or(""),
                                           store::read_history(run, store::Depth::kLatest).next_launch()));
    }
  }
  return removals;
}

}  // namespace

void check_removable(const std::vector<store::Target>& targets, const Env& env) {
  const std::vector<store::RunFolder> folders = store::runs_of(targets);
  for (const store::RunFolder& folder : folders) store::check_owned(folder);
  for (const auto& [folder, history, status] : query_status(folders, {env, -1, slurm::kControllerTimeout})) {
    if (!status.check_error.empty())
      throw Error(folder.label() + " may still be running, so nothing was removed: " + status.check_error,
                  "try again later, or on the machine where it ran");
    if (!status.has_ended())
      throw Error(fmt::format("{} is {}, so nothing was removed", folder.label(), name_of(status.state)),
                  "end it first, with: run cancel " + shell_quote(folder.label()));
  }
  check_not_needed(targets, env);
}

std::vector<Removal> plan_removal(const std::vector<store::Target>& targets) {
  std::vector<Removal> removals;
  std::map<fs::path, std::vector<store::RunFolder>> points_by_sweep;
  for (const store::RunFolder& run : store::runs_of(targets)) {
    if (run.is_point()) {
      points_by_sweep[run.dir.parent_path()].push_back(run);
    } else {
      removals.push_back({{{run}}, {run.dir}});
    }
  }
  for (const auto& [dir, points] : points_by_sweep) {
    if (const store::Target sweep{points, store::read_sweep(dir)}; is_whole_sweep(sweep)) {
      removals.push_back({sweep, {dir}});
      continue;
    }
    for (const store::RunFolder& point : points) removals.push_back({{{point}}, {point.dir}});
  }
  return with_states(std::move(removals));
}

std::vector<Removal> plan_checkpoint_removal(const std::vector<store::Target>& targets) {
  std::vector<Removal> removals;
  for (const store::RunFolder& run : store::runs_of(targets)) {
    Removal& removal = removals.emplace_back(store::Target{{run}});
    if (fs::is_symlink(run.dir)) {
      removal.notes.push_back("checkpoints of " + run.label() + " stay, since it is a link out of its sweep");
    } else {
      add_older_checkpoints(run, removal);
    }
  }
  return with_states(std::move(removals));
}

void carry_out(const Removal& removal) {
  for (const fs::path& path : removal.paths) {
    const fs::path hidden = path.parent_path() / (".removing-" + random_hex(6));
    rename_path(path, hidden);
    if (!remove_tree(hidden)) {
      throw Error(
          fmt::format("some of {} could not be removed, and is now in {}", path.string(), hidden.string()),
          "it may hold a mount point, or files that are in use or belong to another user");
    }
  }
}

}  // namespace run::runs
