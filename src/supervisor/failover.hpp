#pragma once

#include "base/signals.hpp"
#include "protocol/supervisor_address.hpp"
#include "supervisor/context.hpp"
#include "supervisor/job_access.hpp"
#include "supervisor/policy.hpp"

// Failover: another node takes over when the supervisor is lost.
namespace run::supervisor {

// The number of nodes that may take over. It is small, since each of them calls the controller.
constexpr int kBackups = 2;

// What one process knows from its earlier calls of `take_over`.
struct Takeover {
  bool has_claimed = false;
  int waits = 0;  // how often it has found that another process has the claim, and the job still runs
};

// Applies the policy to an attempt whose supervisor's node is unreachable, and requeues or ends the run. It
// asks the controller first, so a node that is itself cut off never writes anything. It throws an Error if it
// should be called again, with the same `state`.
void take_over(JobAccess& access, const Rules& rules, int attempt, const std::string& own_host,
               Takeover& state);

// Called when a worker has lost its coordinator, or a coordinator its supervisor. If the supervisor's node is
// gone, this process takes over: with --no-kill Slurm would leave the job running with no script, and without
// it Slurm takes minutes to notice. It returns once this or another process has dealt with the run.
void fail_over(const Context& run, int attempt, const protocol::SupervisorAddress& supervisor,
               Takeover& state);

// A job with spare nodes has --no-kill, and cannot rely on its workers to take over: they may be killed
// together with the supervisor, or none may be running. So backup supervisors watch from other nodes, in a
// job step of their own. `start_backups` starts that job step, and each of its tasks calls `run_as_backup`.
void start_backups(const Context& run, const Env& env);
int run_as_backup(const Context& run);

// Forks the supervisor. Slurm ends a job as soon as its script ends, so only a parent process can record that
// the supervisor was killed. In the child, which becomes the supervisor, this returns nothing. The parent
// forwards signals until the child has ended, and then returns the status to exit with.
std::optional<int> fork_supervisor(const Context& run, const Signals& signals);

}  // namespace run::supervisor
