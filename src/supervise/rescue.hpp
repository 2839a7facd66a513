#pragma once

#include "protocol/supervisor_address.hpp"
#include "supervise/context.hpp"

namespace run::supervise {

// For a worker that has lost its lead, or a lead its supervisor. If the supervisor's node is gone, this
// stands in for it: under --no-kill Slurm would leave the job running with no script, and otherwise it takes
// minutes to notice. It returns once the run is in other hands.
void rescue(const Context& run, int attempt, const protocol::SupervisorAddress& supervisor);

// For the supervisor of a new allocation: records the loss of an earlier one that left no word.
void record_vanished(const store::RunFolder& folder, const store::Attempt& attempt);

}  // namespace run::supervise
