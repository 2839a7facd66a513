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

  std::string label() const { return sweep ? sweep->label() : runs.front().label(); }
  const fs::path& dir() const { return sweep ? sweep->dir : runs.front().dir; }
};

// Adds the root to the user's list, so that its runs are found from any folder. The list is only a
// help: a failure to write it is ignored, and it may be deleted.
void remember_root(const fs::path& root, const Env& env);

// ./runs and the remembered roots, as far as they can be read; each once.
std::vector<fs::path> known_roots(const Env& env);

// What a folder, "name/run_3", "name/sweep_2", "name", a job id or "last" stands for. Throws a UsageError.
Target find_target(const std::string& wanted, const Env& env);

// Every run and sweep in a root, or in its folder for one name. What cannot be read earns a warning.
std::vector<Target> targets_in_root(const fs::path& root);
std::vector<Target> targets_of_name(const fs::path& dir);

// Each once.
std::vector<RunFolder> runs_of(const std::vector<Target>& targets);

bool is_run_or_sweep(const fs::path& dir);

}  // namespace run::store
