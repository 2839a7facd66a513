#include "runs/remove.hpp"

#include <fmt/format.h>

#include <map>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/random.hpp"
#include "checkpoint/older.hpp"
#include "runs/checkpoints.hpp"
#include "store/evaluations.hpp"
#include "store/identity.hpp"
#include "store/run_info.hpp"

namespace run::runs {
namespace {

bool is_whole_sweep(const store::Target& target) {
  return target.sweep && store::points_of(*target.sweep).size() == target.runs.size();
}

bool lies_in_folder(const fs::path& path, const store::RunFolder& folder) {
  return is_within(fs::canonical(path.parent_path()), fs::canonical(folder.dir));
}

void add_older_checkpoints(const store::RunFolder& folder, Removal& removal) {
  const auto pattern = pattern_of(folder);
  std::vector<fs::path> paths =
      pattern ? checkpoint::older_own_files(*pattern) : checkpoint::older_committed(folder);
  if (std::erase_if(paths, [&](const fs::path& path) { return !lies_in_folder(path, folder); }) > 0)
    removal.notes.push_back("checkpoints of " + folder.label() +
                            " stay, since a link leads out of its folder to them");
  std::ranges::move(paths, std::back_inserter(removal.paths));
}

std::string fingerprint_of(const store::RunFolder& run) {
  return fmt::format("{} {}", store::find_run_id(run).value_or(""),
                     store::read_history(run, store::Depth::kLatest).next_launch());
}

std::vector<Removal> with_fingerprints(std::vector<Removal> removals) {
  for (Removal& removal : removals)
    std::ranges::transform(removal.target.runs, std::back_inserter(removal.fingerprints), fingerprint_of);
  return removals;
}

// The link by which the run that `run` evaluates knows it, if it is an evaluation.
std::optional<fs::path> link_from_parent(const store::RunFolder& run) try {
  const auto parent = store::read_info(run).parent;
  if (!parent || !parent->evaluation) return std::nullopt;
  const fs::path link =
      store::Evaluation{store::RunFolder{parent->dir}.evaluation(*parent->evaluation)}.run_link();
  std::error_code gone;
  return fs::read_symlink(link, gone) == run.dir ? std::optional(link) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // a run with a damaged run.json can be removed too
}

// A resume first claims a launch in the run's folder. So it either shows here, or fails for lack of a folder.
void rename_unless_resumed(const Removal& removal, const fs::path& renamed) {
  const fs::path dir = removal.target.dir();
  rename_path(dir, renamed);
  for (size_t i = 0; i < removal.target.runs.size(); ++i) {
    const store::RunFolder& run = removal.target.runs[i];
    if (fingerprint_of({removal.target.sweep ? renamed / run.dir.filename() : renamed}) ==
        removal.fingerprints[i])
      continue;
    rename_path(renamed, dir);
    throw Error(run.label() + " has just been resumed, so it was not removed");
  }
}

fs::path take_out_whole(const Removal& removal) {
  const fs::path& dir = removal.target.dir();
  fs::path renamed = dir.parent_path() / ("removing-" + random_hex(6));
  const auto link = removal.target.sweep ? std::nullopt : link_from_parent({dir});
  if (!store::RunFolder{dir}.is_point()) store::reserve_number_of(dir);
  rename_unless_resumed(removal, renamed);
  if (link) fs::remove(*link);
  return renamed;
}

// A checkpoint gets a hidden name, which no pattern matches.
fs::path take_out_checkpoint(const fs::path& path) {
  fs::path renamed = path.parent_path() / (".removing-" + random_hex(6));
  rename_path(path, renamed);
  return renamed;
}

}  // namespace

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
  return with_fingerprints(std::move(removals));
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
  return with_fingerprints(std::move(removals));
}

void carry_out(const Removal& removal) {
  for (const fs::path& path : removal.paths) {
    const fs::path renamed =
        path == removal.target.dir() ? take_out_whole(removal) : take_out_checkpoint(path);
    if (!remove_tree(renamed)) {
      throw Error(
          fmt::format("some of {} could not be removed, and is now in {}", path.string(), renamed.string()),
          "it may hold a mount point, or files that are in use or belong to another user");
    }
  }
}

}  // namespace run::runs
