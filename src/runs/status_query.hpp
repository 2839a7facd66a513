#pragma once

#include <vector>

#include "runs/status.hpp"

// Where any number of runs stand, for one question to Slurm.
namespace run::runs {

struct Run {
  store::RunFolder folder;
  store::History history;
  Status status;
};

// With the histories alone. With `lenient`, which is only for showing them, one of several runs that cannot
// be read is left out with a warning.
std::vector<Run> read_runs(const std::vector<store::RunFolder>& folders,
                           store::Depth depth = store::Depth::kUsual, bool lenient = false);

struct QueryOptions {
  Env env;
  int cancel_fd = -1;                          // the question is given up once this is readable
  Duration timeout = std::chrono::seconds(5);  // someone is waiting, and the events alone are an answer too
};

// Sets each run's standing. Slurm is asked only if the events leave a run's end open, and then once for each
// cluster. A history is read again if its run may have moved on in the meantime.
void check_runs(std::vector<Run>& runs, const QueryOptions& asking);

std::vector<Run> query_status(const std::vector<store::RunFolder>& folders, const QueryOptions& asking);

// What Slurm, or this machine, could not tell about the runs; each once.
Strings check_errors_of(const std::vector<Run>& runs);

// Of a sweep: running while any point is, else pending while any is, else the worst of their ends.
store::State overall_state(const std::vector<store::State>& states);

}  // namespace run::runs
