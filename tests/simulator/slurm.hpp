#pragma once

#include <set>

#include "supervisor/job_access.hpp"
#include "world.hpp"

// A model of Slurm's controller, with the run's current job and the one before it.
namespace run::simulator {

class Supervisor;

class Slurm {
 public:
  static constexpr int64_t kEpoch = 1'800'000'000;
  static constexpr Duration kKillWait = 30s;
  static constexpr Duration kSlurmdTimeout = 60s;

  explicit Slurm(World& world) : world_(world) { poll(); }

  const slurm::JobState& job() const { return job_; }
  std::string job_id() const { return std::to_string(id_); }
  bool is_running() const { return job_.name == "RUNNING"; }
  bool has_ended() const { return !job_.is_alive() && !follow_up_; }
  bool answers(const Node& caller) const { return outages == 0 && caller.is_reachable(); }

  void submit(bool follows);
  void submit_follow_up(const Strings& excluded, supervisor::Start start);
  slurm::JobState state_of(const std::string& id) const;
  void requeue(bool only_if_running);
  // Returns false if the job has ended already.
  bool cancel();
  bool has_follow_up() const { return follow_up_.has_value(); }
  void cancel_follow_up() { follow_up_.reset(); }
  void preempt(Duration grace);
  void mark_down(Node& node);
  void extend(Duration time) { job_.end_time = job_.end_time.value_or(0) + time / 1s; }
  void time_out() { end("TIMEOUT", "TimeLimit"); }
  // At the start and at the end of a preemption, Slurm shows a scancel just as it shows the preemption.
  bool would_hide_cancel() const {
    return job_.preempt_time >= job_.start_time &&
           (job_.preempt_time >= wall_time() - 2 || job_.end_time <= wall_time() + 2);
  }
  void on_script_exit(int status);
  // Only a backup supervisor could requeue such a job, if it has one.
  bool has_lost_script() const;

  // The signal arrives once the process's node can be reached.
  void send(Process& process, int signal);
  void signal_tasks(int signal);
  std::vector<Process*> living_processes() const;

  int outages = 0;
  bool is_suspended = false;
  std::vector<Node*> rebooted;  // during an outage
  Duration slowness{};          // of each answer
  Strings nodes;                // of the allocation
  Strings excluded;
  Process* script = nullptr;  // the supervisor, unless the job is shared
  Supervisor* supervisor = nullptr;
  std::vector<Process*> tasks;          // of all the allocation's job steps
  std::vector<Process*> all_processes;  // of the allocation
  uint32_t next_step = 0;
  // A user's scancel that comes between the supervisor's look at the job and its requeue.
  bool cancels_before_next_requeue = false;

 private:
  int64_t wall_time() const { return kEpoch + world_.now() / 1s; }
  void poll();
  void start();
  void end(const std::string& state, const std::string& reason = "None");
  void finish_ending();
  void start_follow_up();
  Strings nodes_of_earlier_job() const;

  World& world_;
  int id_ = 0;
  slurm::JobState job_;
  std::string final_state_;  // once it is no longer COMPLETING
  std::optional<Strings> follow_up_;
  supervisor::Start follow_up_start_{};
  // What is left of a job that was still ending when its follow-up job took its place.
  std::vector<Process*> earlier_processes_;
  std::vector<Node*> earlier_lost_nodes_;
  std::optional<int> script_status_;
  Time kill_at_ = kNever;
  bool has_warned_ = false;
};

// Ends a process in the middle of the real code.
class Killed : public std::exception {};

// What one process sees of Slurm and the run folder.
class SimulatedAccess final : public supervisor::JobAccess {
 public:
  SimulatedAccess(World& world, Node& node, Thread& thread, store::Allocation own)
      : JobAccess(std::move(own)), world_(world), node_(node), thread_(thread) {}

  slurm::JobState state_of(const slurm::Job& which) override { return call().state_of(which.id); }
  std::optional<int64_t> end_time() override { return job_state().end_time; }
  slurm::Placement placement() override;
  void remember(const std::vector<Fault>& /*bad_nodes*/) override {}
  bool can_run_without(const Strings& nodes) override;
  bool has_less_time(const slurm::JobState& job) override {
    return job.time_limit < world_.scenario.time_limit;
  }
  void requeue(bool only_if_running) override;
  void update(const std::string& setting) override;
  void cancel(const slurm::Job& which) override;
  supervisor::FollowUp submit_follow_up(const Strings& excluded_nodes, supervisor::Start start) override;

  bool holds_run() override { return true; }
  store::History history() override { return world_.folder.history(); }
  std::vector<store::Request> requests() override { return world_.folder.history().requests; }
  store::CheckpointProgress progress(const store::History& history) override;
  bool expects_client() override { return false; }
  double wall_time() override { return world_.wall_time(node_); }

  bool claim_attempt(const store::History& history, const store::CheckpointProgress& progress) override;
  bool claim_takeover(int attempt, const Fault& fault) override;
  void reopen_takeover(int attempt) override {
    std::tie(attempt_, file_) = std::pair(attempt, RunFolder::kRescue);
  }
  void record(const store::Event& event) override {
    if (has_own_events) world_.record(node_, attempt_, file_, event);
  }
  void end_run(const store::Verdict& verdict) override;

  bool is_killed_before_requeue = false;
  bool has_own_events = true;  // the script of a shared job has none

 private:
  // Throws as a call to the controller does that gets no answer in time.
  Slurm& call();
  void let_user_cancel(Slurm& slurm);
  bool is_own_job() const { return allocation.job_id == world_.slurm->job_id(); }

  World& world_;
  Node& node_;
  Thread& thread_;
  int attempt_ = 0;
  RunFolder::File file_ = RunFolder::kAttempt;
};

}  // namespace run::simulator
