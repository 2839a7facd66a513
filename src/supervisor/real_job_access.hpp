#pragma once

#include "slurm/sbatch.hpp"
#include "supervisor/context.hpp"
#include "supervisor/job_access.hpp"

namespace run::supervisor {

class RealJobAccess : public JobAccess {
 public:
  explicit RealJobAccess(const Context& run) : JobAccess(run.allocation), run_(run) {}

  slurm::JobState state_of(const slurm::Job& which) override {
    return controller().state(which == job() ? job_to_read() : which);
  }
  std::optional<int64_t> end_time() override { return controller().end_time(job_to_read()); }
  slurm::Placement placement() override;
  bool can_run_without(const Strings& nodes) override;
  bool has_less_time(const slurm::JobState& job) override;
  void requeue(bool only_if_running) override { controller().requeue(job(), only_if_running); }
  void update(const std::string& setting) override { controller().update(job(), setting); }
  void cancel(const slurm::Job& which) override { controller().cancel(which); }
  FollowUp submit_follow_up(const Strings& excluded_nodes, Start start) override;

  bool holds_run() override { return run_.holds_run(); }
  store::History history() override { return history_.read(run_.folder); }
  std::vector<store::Request> requests() override { return store::read_requests(run_.folder); }
  store::CheckpointProgress progress(const store::History& history) override;
  bool expects_client() override;
  double wall_time() override { return epoch_seconds(); }

  bool claim_attempt(const store::History& history, const store::CheckpointProgress& progress) override;
  bool claim_takeover(int attempt, const Fault& fault) override;
  void reopen_takeover(int attempt) override {
    log_ = store::AttemptLog::reopen_takeover(run_.folder, attempt);
  }
  void record(const store::Event& event) override;
  void remember(const std::vector<Fault>& bad_nodes) override;
  void end_run(const store::Verdict& verdict) override;

  // Claims the first attempt of this process, and returns its number. Throws if another process is running
  // one.
  int begin_attempt();
  // Submits the run's script again, as a launch that keeps its budgets and waits for the runs in `after`.
  virtual FollowUp submit_again(const Strings& options, const Strings& after);

  // Calls to the controller fail at once while this descriptor is readable. Pass -1 to turn that off.
  void set_cancel_fd(int fd) { cancel_fd_ = fd; }

 protected:
  Env sbatch_env() const;

 private:
  slurm::Controller controller() const { return slurm::Controller(run_.env, cancel_fd_); }
  slurm::Job job_to_read() const;
  void pass_on_requests(int since_launch, const std::string& job_id);

  int cancel_fd_ = -1;
  const Context& run_;
  store::HistoryCache history_;
  std::optional<store::AttemptLog> log_;
};

// The allocation that this environment is in. It is the run's own if the process is its batch script.
store::Allocation allocation_of(const std::optional<std::string>& job_id, bool batch, const Env& env);

void record_answer(store::LaunchLog& log, const slurm::Answer& answer);

}  // namespace run::supervisor
