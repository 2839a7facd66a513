#pragma once

#include <optional>
#include <string>

#include "base/units.hpp"
#include "config/config.hpp"
#include "plan/node_counts.hpp"
#include "store/history.hpp"

// The recovery policy: from a run's history to what happens next. docs/recovery.md has it as a table.
namespace run::supervisor {

struct Rules {
  std::optional<bool> resumable;       // if unset, a program is resumable if it uses the client
  bool is_declared_resumable = false;  // recovery.restart is true, so `run` may never see its checkpoints
  int max_restarts = 3;
  plan::NodeCounts nodes;
  std::optional<Duration> total_time;
  bool fails_on_nan = false;
  std::optional<Duration> start_timeout;
  bool is_point = false;  // of a sweep

  static Rules of(const config::Config& config, const store::RunFolder& folder);
};

// The facts that the policy needs and that are not in the history.
struct Situation {
  store::CheckpointProgress progress;
  Strings nodes;                  // the allocation's current nodes; empty outside Slurm
  bool own_job = false;           // the run has its own batch job, which can be requeued
  bool requeued = false;          // Slurm has already requeued the job
  bool can_restart = true;        // within this allocation
  bool can_replace = true;        // the cluster has other nodes for those that are left out
  bool expects_client = false;    // the program's source shows that it will use the client
  bool has_idle_workers = false;  // the last job step is still there, with all its workers
  bool shares_job = false;        // with other points, for which Slurm may have requeued it
};

struct Decision {
  store::Verdict verdict;
  Duration delay{};             // before a restart
  Strings nodes;                // the nodes to restart on; empty if any may be used
  Strings lost;                 // the nodes that were lost in this allocation
  Strings left_out;             // the lost nodes, and the nodes that keep failing
  bool is_in_place = false;     // the idle workers make the restart, with no new job step
  std::vector<Fault> evidence;  // against each node that is newly left out
};

bool is_resumable(const store::History& history, const Rules& rules);

// Returns the verdict that ends the run, if it has used up its restarts, allocations or total time.
std::optional<store::Verdict> spent_budget(const store::History& history, const Rules& rules,
                                           const store::CheckpointProgress& progress);

// Whether the last attempt may have failed only because it was restarted in place. An MPI program, for
// example, can start only once in a job step. Such an attempt does not count against recovery.max_restarts.
bool needs_new_job_step(const store::History& history, const store::CheckpointProgress& progress);

// Decides what happens after the history's last attempt.
Decision decide(const store::History& history, const Rules& rules, const Situation& situation);

}  // namespace run::supervisor
