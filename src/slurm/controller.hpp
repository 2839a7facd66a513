#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "slurm/job.hpp"
#include "slurm/library.hpp"

namespace run::slurm {

struct JobState {
  std::string name;    // PENDING, RUNNING, TIMEOUT, ...; empty once Slurm has forgotten the job
  std::string reason;  // why it waits, or ended

  int restarts = 0;
  bool may_requeue = false;
  std::optional<int64_t> start_time;  // these three in epoch seconds
  std::optional<int64_t> end_time;
  std::optional<int64_t> preempt_time;
  std::string nodes;  // a host list

  // Whether it holds its nodes, and is not being ended.
  bool is_running() const;
  // Whether the job runs, or may yet.
  bool is_alive() const;
};

// Where a job may run. The lists are host lists.
struct Placement {
  int nodes = 0;
  std::string required;
  std::string excluded;
  Strings kinds;  // the partition's nodes, in groups that the job cannot tell apart
};

// Asks and tells Slurm's controller, through libslurm where that works and else through Slurm's commands.
// Every call throws an Error with Slurm's own words if it fails.
class Controller {
 public:
  // A command under way is given up after `patience`, or once `cancel_fd` is readable.
  explicit Controller(Env env, int cancel_fd = -1, Duration patience = std::chrono::seconds(60));

  JobState state(const Job& job) const;

  // The user's living job that runs this script.
  std::optional<Job> find_job(const fs::path& script) const;

  // When the job's time is up, in epoch seconds; nothing if never.
  std::optional<int64_t> end_time(const Job& job) const;

  Placement placement(const Job& job) const;

  // With `only_if_running`, a job that has been cancelled in the meantime is left so.
  void requeue(const Job& job, bool only_if_running) const;
  // `setting` is one of scontrol's, such as Requeue=1.
  void update(const Job& job, const std::string& setting) const;
  void signal_script(const Job& job, int signal) const;
  // An id like "1234.0" names one step.
  void signal_steps(const Job& job, int signal) const;
  void cancel(const Job& job) const;
  void cancel_if_pending(const Job& job) const;

 private:
  const std::string& own_cluster() const;
  std::string command(Strings argv, const std::string& cluster) const;

  Env env_;
  int cancel_fd_;
  Duration patience_;
  Library library_;
  mutable std::optional<std::string> own_cluster_;
};

}  // namespace run::slurm
