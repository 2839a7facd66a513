#pragma once

#include <vector>

#include "supervise/standing.hpp"

// Where any number of runs stand, for one question to Slurm.
namespace run::supervise {

struct Sighting {
  store::RunFolder folder;
  store::History history;
  Standing standing;
};

// With the histories alone. With `lenient`, which is only for showing them, one of several runs that cannot
// be read is left out with a warning.
std::vector<Sighting> read_runs(const std::vector<store::RunFolder>& folders,
                                store::Depth depth = store::Depth::kUsual, bool lenient = false);

struct Asking {
  Env env;
  int cancel_fd = -1;                           // the question is given up once this is readable
  Duration patience = std::chrono::seconds(5);  // someone is waiting, and the events alone are an answer too
};

// Sets each run's standing. Slurm is asked only if the events leave a run's end open, and then once for each
// cluster. A history is read again if its run may have moved on in the meantime.
void check_runs(std::vector<Sighting>& runs, const Asking& asking);

std::vector<Sighting> survey(const std::vector<store::RunFolder>& folders, const Asking& asking);

// Of a sweep: running while any point is, else pending while any is, else the worst of their ends.
store::State overall_state(const std::vector<store::State>& states);

}  // namespace run::supervise
