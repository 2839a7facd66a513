#pragma once

#include <vector>

#include "runs/status.hpp"

// Finds the state of any number of runs with one query to Slurm.
namespace run::runs {

struct Run {
  store::RunFolder folder;
  store::History history;
  Status status;
};
using Runs = std::vector<Run>;

// Reads the runs' histories, and does not ask Slurm. With `lenient`, which is only for display, a run that
// cannot be read is left out with a warning, unless it is the only one.
Runs read_runs(const std::vector<store::RunFolder>& folders, store::Depth depth = store::Depth::kUsual,
               bool lenient = false);

struct QueryOptions {
  Env env;
  int cancel_fd = -1;                          // the query is abandoned once this is readable
  Duration timeout = std::chrono::seconds(5);  // short, since the events alone give a useful answer
};

// Sets each run's status. Slurm is asked only about runs whose events record no end, and only once for each
// cluster. A history is read again if the run may have changed during the query.
void check_runs(Runs& runs, const QueryOptions& options);

Runs query_status(const std::vector<store::RunFolder>& folders, const QueryOptions& options);

// Reads and checks the runs once, and warns about anything that could not be checked.
Runs current_status(const std::vector<store::RunFolder>& folders, const Env& env,
                    store::Depth depth = store::Depth::kUsual);

// Returns the errors from checking the runs with Slurm or on this machine, without duplicates.
Strings check_errors_of(const Runs& runs);

// A sweep is running if any point is, or else pending if any point is. Otherwise it has the worst of its
// points' final states.
store::State overall_state(const std::vector<store::State>& states);

}  // namespace run::runs
