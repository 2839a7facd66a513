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

  // Whether the job runs, or may yet.
  bool is_alive() const;
};

// Asks and tells Slurm's controller, through libslurm where that works and else through Slurm's commands.
// Every call throws an Error with Slurm's own words if it fails.
class Controller {
 public:
  // A command under way is given up once `cancel_fd` is readable.
  explicit Controller(Env env, int cancel_fd = -1);

  JobState state(const Job& job) const;

  // The user's living job that runs this script.
  std::optional<Job> find_job(const fs::path& script) const;

  // When the job's time is up, in epoch seconds; nothing if never.
  std::optional<int64_t> end_time(const Job& job) const;

  void requeue(const Job& job) const;
  // An id like "1234.0" names one step.
  void signal_steps(const Job& job, int signal) const;
  void cancel(const Job& job) const;

 private:
  const std::string& own_cluster() const;
  std::string command(Strings argv, const std::string& cluster) const;

  Env env_;
  int cancel_fd_;
  Library library_;
  mutable std::optional<std::string> own_cluster_;
};

}  // namespace run::slurm
