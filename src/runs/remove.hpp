#pragma once

#include "base/env.hpp"
#include "store/find.hpp"

// Removes runs and sweeps, or only their older checkpoints.
namespace run::runs {

// What is to be removed of one run or sweep.
struct Removal {
  store::Target target;
  std::vector<fs::path> paths;
  Strings notes;   // about what stays, and why
  Strings states;  // each run's id and last launch, which show whether it has been replaced or resumed since

  bool operator==(const Removal& other) const { return paths == other.paths && states == other.states; }
};

// Throws an Error if one of the runs belongs to another user, may still be live, or is needed by a run that
// has not ended.
void check_removable(const std::vector<store::Target>& targets, const Env& env);

// A target that lies in another is left out, and a sweep goes with the last of its points.
std::vector<Removal> plan_removal(const std::vector<store::Target>& targets);

// Chooses all of a run's checkpoints but the newest valid one and those with a label such as `best`.
std::vector<Removal> plan_checkpoint_removal(const std::vector<store::Target>& targets);

// Renames each path first, so that what is half removed never looks like a run or a checkpoint. It follows no
// symbolic link and enters no mount point. Throws an Error if something is left.
void carry_out(const Removal& removal);

}  // namespace run::runs
