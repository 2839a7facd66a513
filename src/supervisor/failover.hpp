#pragma once

#include "protocol/supervisor_address.hpp"
#include "supervisor/context.hpp"

namespace run::supervisor {

// How many nodes may stand in for the supervisor: not thousands, which would all call the controller.
constexpr int kBackups = 2;

// For a worker that has lost its coordinator, or a coordinator its supervisor. If the supervisor's node is
// gone, this stands in for it: under --no-kill Slurm would leave the job running with no script, and
// otherwise it takes minutes to notice. It returns once the run is in other hands.
void rescue(const Context& run, int attempt, const protocol::SupervisorAddress& supervisor);

// Under --no-kill, the attempt's workers may be killed along with the supervisor, or there may be none. So a
// step of its own keeps watch from other nodes: this starts it, and `stand_by` is its task.
void start_backups(const Context& run, const Env& env);
int run_as_backup(const Context& run);

// For the supervisor of a new allocation: records the loss of an earlier one that left no word.
void record_vanished(const store::RunFolder& folder, const store::Attempt& attempt);

}  // namespace run::supervisor
