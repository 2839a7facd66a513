#pragma once

#include "slurm/controller.hpp"
#include "store/events.hpp"

namespace run::supervisor {

struct FollowUp {
  std::optional<slurm::Job> job;
  std::optional<std::string> refusal;
};

enum class Start : uint8_t { kAfterThisJob, kAtOnce };

// All that recovery needs of Slurm's controller and of the run folder. Every call may block, and throws an
// Error if it fails. RealJobAccess is the one that `run` uses, and the simulator has its own.
class JobAccess {
 public:
  explicit JobAccess(store::Allocation own) : allocation(std::move(own)) {}
  JobAccess(const JobAccess&) = delete;
  JobAccess& operator=(const JobAccess&) = delete;
  virtual ~JobAccess() = default;

  slurm::Job job() const { return {allocation.job_id.value_or("")}; }

  slurm::JobState job_state() { return state_of(job()); }
  virtual slurm::JobState state_of(const slurm::Job& which) = 0;
  virtual std::optional<int64_t> end_time() = 0;
  virtual slurm::Placement placement() = 0;
  // Asks sbatch whether the cluster has enough other nodes for the job.
  virtual bool can_run_without(const Strings& nodes) = 0;
  // Whether Slurm has cut the job's time limit to start it sooner. A requeued job would keep that limit.
  virtual bool has_less_time(const slurm::JobState& job) = 0;
  // With `only_if_running`, a job that has been cancelled in the meantime stays cancelled.
  virtual void requeue(bool only_if_running) = 0;
  virtual void update(const std::string& setting) = 0;
  virtual void cancel(const slurm::Job& which) = 0;
  // Submits the run's script again.
  virtual FollowUp submit_follow_up(const Strings& excluded_nodes, Start start) = 0;

  // False if the folder is gone, or holds another run.
  virtual bool holds_run() = 0;
  virtual store::History history() = 0;
  virtual std::vector<store::Request> requests() = 0;
  virtual store::CheckpointProgress progress(const store::History& history) = 0;
  // Whether the program is going to use the client, as far as its source shows.
  virtual bool expects_client() = 0;
  virtual double wall_time() = 0;

  // Each of these three chooses the file that `record` writes to. A claim fails if another process was first.
  virtual bool claim_attempt(const store::History& history, const store::CheckpointProgress& progress) = 0;
  virtual bool claim_takeover(int attempt, const Fault& fault) = 0;
  virtual void reopen_takeover(int attempt) = 0;
  virtual void record(const store::Event& event) = 0;

  // Has the user's later runs avoid the hosts of these faults. It only warns if it cannot.
  virtual void remember(const std::vector<Fault>& bad_nodes) = 0;

  // Records the end of the run, and runs notify.command.
  virtual void end_run(const store::Verdict& verdict) = 0;

  const store::Allocation allocation;
};

}  // namespace run::supervisor
