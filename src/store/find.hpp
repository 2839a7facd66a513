#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/env.hpp"
#include "store/run_folder.hpp"
#include "store/sweep.hpp"

namespace run::store {

// What a user names: one run, or a sweep with its points.
struct Target {
  std::vector<RunFolder> runs;
  std::optional<Sweep> sweep;
  std::optional<fs::path> link;  // set if it was named by a symbolic link to its folder

  std::string label() const { return sweep ? sweep->label() : runs.front().label(); }
  const fs::path& dir() const { return sweep ? sweep->dir : runs.front().dir; }
};

// Adds the root to the user's list of roots, so that its runs are found from any folder. The list is only a
// convenience: a failure to write it is ignored, and the user may delete it.
void remember_root(const fs::path& root, const Env& env);

// Returns ./runs and the remembered roots, without duplicates and without those that cannot be read.
std::vector<fs::path> known_roots(const Env& env);

// Looks up a folder, "name/run_3", "name/sweep_2", "name", a job id or "last". Throws a UsageError if there
// is no single match.
Target find_target(const std::string& wanted, const Env& env);

// Does the same for a command that needs one run, and throws a UsageError for a sweep.
RunFolder find_one_run(const std::string& wanted, const Env& env);

// Looks up each of the names, or "last" if there are none.
std::vector<Target> find_targets(const Strings& names, const Env& env);

// Looks up runs for a listing. Here a name stands for all of its runs, and may have wildcards or be a run
// root. With no patterns, it returns every known run.
std::vector<Target> find_matching(const Strings& patterns, const Env& env);

// Lists the runs and sweeps in ROOT/NAME, and warns about any that cannot be read.
std::vector<Target> targets_of_name(const fs::path& dir);

// The points whose folders are complete, lowest number first.
std::vector<RunFolder> points_of(const Sweep& sweep);

// Returns the runs of all the targets, without duplicates.
std::vector<RunFolder> runs_of(const std::vector<Target>& targets);

bool is_run_or_sweep(const fs::path& dir);

}  // namespace run::store
