#pragma once

#include "base/signals.hpp"
#include "protocol/supervisor_address.hpp"
#include "supervisor/context.hpp"
#include "supervisor/job_access.hpp"
#include "supervisor/policy.hpp"

// Standing in for a supervisor that is gone.
namespace run::supervisor {

// How many nodes may stand in: not thousands, which would all call the controller.
constexpr int kBackups = 2;

// Applies the policy to an attempt whose supervisor's node is out of reach, and requeues or ends the run. A
// node that is cut off gets no answer from the controller, so only one that is not can write here. It throws
// an Error if it should be called again; `has_claimed` lasts from one call to the next.
void take_over(JobAccess& access, const Rules& rules, int attempt, const std::string& own_host,
               bool& has_claimed);

// For a worker that has lost its coordinator, or a coordinator its supervisor. If the supervisor's node is
// gone, it takes over: under --no-kill Slurm would leave the job running with no script, and otherwise it
// takes minutes to notice. It returns once the run is in other hands.
void fail_over(const Context& run, int attempt, const protocol::SupervisorAddress& supervisor);

// A job with spare nodes has --no-kill. Its workers may be killed along with the supervisor, or there may be
// none. So a job step of its own keeps watch from other nodes: this starts it, and `run_as_backup` is its
// task.
void start_backups(const Context& run, const Env& env);
int run_as_backup(const Context& run);

// Slurm ends a job as soon as its script ends, so only a parent can tell the user that the supervisor was
// killed. This returns twice: with nothing in the child, which is to be the supervisor, and with the status
// to exit with in the parent, which passes signals on until then.
std::optional<int> fork_under_guard(const Context& run, const Signals& signals);

}  // namespace run::supervisor
