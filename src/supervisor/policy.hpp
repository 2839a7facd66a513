#pragma once

#include <optional>
#include <string>

#include "base/units.hpp"
#include "config/config.hpp"
#include "store/history.hpp"

// The recovery policy: from a run's history to what happens next. docs/recovery.md has it as a table.
namespace run::supervisor {

struct Rules {
  std::optional<bool> resumable;  // nothing: if it uses the client
  bool on_trust = false;          // the user says that it resumes, so its checkpoints may be out of sight
  int max_restarts = 3;
  size_t nodes = 1;  // that an attempt needs
  std::optional<Duration> total_time;
  bool fails_on_nan = false;
  std::optional<Duration> start_timeout;

  static Rules of(const config::Config& config);
};

// What the history cannot tell.
struct Situation {
  store::CheckpointProgress progress;
  Strings nodes;                  // that the allocation has now; none outside Slurm
  bool own_job = false;           // so it can go back to the queue
  bool requeued = false;          // Slurm has done that already
  bool can_restart = true;        // within this allocation
  bool can_replace = true;        // the cluster has other nodes for those that are left out
  bool expects_client = false;    // the program's source shows that it will use the client
  bool has_idle_workers = false;  // the last job step is still there, with all its workers
};

struct Decision {
  store::Verdict verdict;
  Duration delay{};          // before a restart
  Strings nodes;             // to restart on; none if any will do
  Strings lost;              // in this allocation
  Strings left_out;          // those, and the ones that keep failing
  bool is_in_place = false;  // the idle workers make the restart, with no new job step
};

bool is_resumable(const store::History& history, const Rules& rules);

// The end of a run that has used up a budget, if it has.
std::optional<store::Verdict> spent_budget(const store::History& history, const Rules& rules,
                                           const store::CheckpointProgress& progress);

// Whether the last attempt, which was restarted in place, may have failed for that reason: as an MPI program
// does, which can start only once in a job step. Such an attempt does not count against the budget.
bool needs_new_job_step(const store::History& history, const store::CheckpointProgress& progress);

// What follows the history's last attempt.
Decision decide(const store::History& history, const Rules& rules, const Situation& situation);

}  // namespace run::supervisor
