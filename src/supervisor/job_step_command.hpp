#pragma once

#include "base/process.hpp"
#include "protocol/supervisor_address.hpp"
#include "supervisor/context.hpp"

namespace run::supervisor {

// srun's options for a job step of run's own, with one task on each node, that takes nothing from the ranks.
Strings helper_step_options(size_t nodes, const Env& env);

// The command that starts a job step of workers, with or without srun, and the port on which they reach the
// supervisor.
class JobStepCommand {
 public:
  JobStepCommand(const Context& run, Strings command);

  const Fd& listener() const { return listener_; }
  const protocol::SupervisorAddress& address() const { return address_; }
  const Env& env() const { return env_; }

  // A job step with a lost node keeps its CPUs, GPUs and memory until Slurm gives that node up, so the next
  // one `overlaps` with it. So do the job steps of points that run side by side.
  Command for_attempt(int attempt, const Strings& nodes, bool overlaps) const;

  // `output` is the end of what has been written to the job's log since `mark_log`.
  void mark_log();
  std::string output() const { return tail_of(run_.folder.job_log(), log_start_); }

  // Removes the folders that failed attempts have kept on these nodes.
  void tidy(int attempt, const Strings& nodes) const;

 private:
  Strings with_options(const Strings& options, int attempt) const;

  const Context& run_;
  Strings command_;
  Fd listener_;
  protocol::SupervisorAddress address_;
  Env env_;
  off_t log_start_ = 0;
};

}  // namespace run::supervisor
