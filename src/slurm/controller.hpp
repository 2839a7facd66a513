#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/files.hpp"
#include "slurm/accounting.hpp"
#include "slurm/cluster.hpp"
#include "slurm/job.hpp"
#include "slurm/library.hpp"

namespace run::slurm {

struct JobState {
  std::string name;    // PENDING, RUNNING, TIMEOUT, ...; empty once Slurm has forgotten the job
  std::string reason;  // why it waits, or ended

  int restarts = 0;
  bool may_requeue = false;
  std::optional<int64_t> start_time;  // this and the next two are in epoch seconds
  std::optional<int64_t> end_time;
  std::optional<int64_t> preempt_time;
  std::string nodes;  // a host list
  std::string script;
  std::string comment;
  std::string output;  // the file that its script writes to
  std::optional<Duration> time_limit;

  // Whether it holds its nodes, and is not being ended.
  bool is_running() const;
  // Whether the job is running, or may still run.
  bool is_alive() const;
};

// Maps job ids to their states. Each task of an array has its own entry.
using Queue = std::map<std::string, JobState>;

// Where a job may run. The lists are host lists.
struct Placement {
  int nodes = 0;
  std::string required;
  std::string excluded;
  Strings kinds;  // the partition's nodes, in groups that the job cannot tell apart; none if they are hidden
  Strings avoided;  // the excluded nodes that only earlier runs have found to be bad
};

// Sends requests to Slurm's controller, through libslurm where possible and otherwise through Slurm's
// commands. If a call fails, it throws an Error with Slurm's message.
class Controller {
 public:
  // A running command is killed after `timeout`, or once `cancel_fd` is readable.
  explicit Controller(Env env, int cancel_fd = -1, Duration timeout = kControllerTimeout);

  JobState state(const Job& job) const;

  // Returns all of these users' jobs that Slurm still knows, with one request.
  Queue queue(const std::vector<uid_t>& users, const std::string& cluster = "") const;

  // Whether this is the cluster that Slurm's commands use by default.
  bool is_own(const std::string& cluster) const;

  // The name of the cluster that sbatch would submit to, given its --clusters option.
  std::string target_cluster(const std::string& option) const {
    return or_preferred(option).empty() ? own_cluster() : or_preferred(option);
  }

  // These three describe the named cluster, or else the one that sbatch would submit to. The list of
  // partitions is empty if the cluster hides them or its nodes from its users (PrivateData).
  std::vector<Partition> partitions(const std::string& cluster = "") const;
  // The lines of `scontrol show config`.
  std::string settings(const std::string& cluster = "") const;
  // The user's accounts and QOS. It is empty if the cluster has no accounting database, or hides it.
  Accounting accounting(const std::string& cluster = "") const;

  // When the job reaches its time limit, in epoch seconds; nothing if it has no limit.
  std::optional<int64_t> end_time(const Job& job) const;

  // How long a job on this cluster has from the notice of a preemption until it is killed: GraceTime and then
  // KillWait. Returns nothing if preemption does not end jobs there.
  std::optional<Duration> grace_time(const std::string& partition, const std::string& qos) const;

  Placement placement(const Job& job) const;

  // With `only_if_running`, a job that was cancelled in the meantime stays cancelled.
  void requeue(const Job& job, bool only_if_running) const;
  // `setting` is an argument of `scontrol update`, such as Requeue=1.
  void update(const Job& job, const std::string& setting) const;
  void signal_script(const Job& job, int signal) const;
  // An id like "1234.0" names one job step.
  void signal_steps(const Job& job, int signal) const;
  void cancel(const Job& job) const;
  void cancel(const Strings& ids, const std::string& cluster) const;
  // Do not use this for a task of an array: Slurm 22.05 would cancel all of the array's pending tasks.
  void cancel_if_pending(const Job& job) const;

 private:
  std::string or_preferred(const std::string& cluster) const {
    return cluster.empty() ? preferred_cluster_ : cluster;
  }
  std::string command(Strings argv, const std::string& cluster) const;
  std::string sinfo(Strings options, const std::string& cluster) const;
  const std::string& own_cluster() const;

  Env env_;
  int cancel_fd_;
  Duration timeout_;
  Library library_;
  std::string preferred_cluster_;  // the first of SLURM_CLUSTERS
  mutable std::optional<std::string> own_cluster_;
};

}  // namespace run::slurm
