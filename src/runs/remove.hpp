#pragma once

#include "store/find.hpp"

// Removes runs and sweeps, or only their older checkpoints.
namespace run::runs {

// What is to be removed of one run or sweep.
struct Removal {
  store::Target target;
  std::vector<fs::path> paths;
  Strings notes;         // about what stays, and why
  Strings fingerprints;  // for each run; they change if it is replaced or resumed

  bool operator==(const Removal& other) const {
    return paths == other.paths && fingerprints == other.fingerprints;
  }
};

// A target that lies in another is left out, and a sweep goes with the last of its points.
std::vector<Removal> plan_removal(const std::vector<store::Target>& targets);

// Chooses all of a run's checkpoints but the newest valid one and those with a label such as `best`.
std::vector<Removal> plan_checkpoint_removal(const std::vector<store::Target>& targets);

// Renames each path first, so that what is half removed never looks like a run or a checkpoint. It follows no
// symbolic link and enters no mount point. Throws an Error if something is left, or if a run has been resumed
// since the plan was made; that run stays whole.
void carry_out(const Removal& removal);

}  // namespace run::runs
