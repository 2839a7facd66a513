#pragma once

#include <map>

#include "coordinator/machine.hpp"
#include "program.hpp"
#include "slurm.hpp"
#include "supervisor/machine.hpp"
#include "worker/machine.hpp"

// The simulator's drivers for the three state machines, and its srun.
namespace run::simulator {

class JobStep;
class Worker;

class Supervisor final : public Process {
 public:
  Supervisor(World& world, const store::Allocation& allocation);

  void signal(int number) override;
  // Returns null if it is not listening for that job step.
  Connection* accept(const JobStep& step, Connection::End coordinator);
  const store::Allocation& allocation() const { return access_.allocation; }
  JobStep* job_step() const { return step_; }
  void on_job_step_exit(int status);
  bool has_living_backup() const { return std::ranges::any_of(backups_, &Process::is_alive); }

  std::string log;    // what srun has printed in this attempt
  Action after_exit;  // tells the script of a shared job

 private:
  void on_exit(int status) override;
  void start(Time give_up_at);
  void begin();
  void ask(const supervisor::Query& query);
  supervisor::AttemptClaimed claim(const store::History& history, const store::CheckpointProgress& progress);
  void perform(const supervisor::Machine::Effect& effect);
  // Does the work on the background thread, and gives the machine the event that it returns, if any.
  void in_background(std::function<std::optional<supervisor::Machine::Event>()> work);

  World& world_;
  Thread thread_;
  SimulatedAccess access_;
  std::optional<Runner<supervisor::Machine>> runner_;
  std::vector<int> early_signals_;
  bool has_query_begun_ = false;
  bool is_query_abandoned_ = false;
  JobStep* step_ = nullptr;
  Connection* coordinator_ = nullptr;
  std::vector<Process*> backups_;
};

// srun, with --kill-on-bad-exit.
class JobStep final : public Process {
 public:
  JobStep(World& world, Supervisor& parent, const supervisor::StartJobStep& start, const JobStep* before);

  void signal(int number) override;
  void on_node_failure(const Node& failed) override;
  void on_task_exit(const Worker& worker, int status);
  Training& training(int attempt);

  Supervisor& supervisor;
  const int first_attempt;
  layout::Layout layout;
  std::vector<Worker*> workers;  // those that were started

 private:
  void on_exit(int status) override;
  void launch(Strings nodes);
  void kill_tasks();
  void note_task_end(int task, int status);
  bool holds_nodes() const;

  World& world_;
  std::set<int> running_;  // tasks whose end has not been reported
  int status_ = 0;
  bool is_killing_ = false;
  std::map<int, Training*> trainings_;
};

class Coordinator {
 public:
  Coordinator(World& world, Worker& host, JobStep& step);

  // Returns null if it no longer listens.
  Connection* accept(Connection::End worker);
  const coordinator::Machine& machine() const { return runner_.machine; }

 private:
  void dial_supervisor();
  void tell_supervisor(const protocol::Message& message);
  void perform(const coordinator::Machine::Effect& effect);
  void record(const store::Event& event) { world_.record(host_.node, attempt_, RunFolder::kLead, event); }
  void answer(Thread& thread, std::function<coordinator::Machine::Event()> work);
  void hash_next_save();
  coordinator::Machine::Event commit(const checkpoint::Save& save);

  World& world_;
  Process& host_;
  JobStep& step_;
  Runner<coordinator::Machine> runner_;
  Thread log_thread_;
  Thread checkpoint_thread_;
  std::deque<checkpoint::Save> saves_;  // the workers are reading the first one's files
  int attempt_ = 0;
  bool has_pruned_ = false;  // in this attempt
  bool is_listening_ = true;
  std::vector<Connection*> workers_;  // by id
  std::set<coordinator::ConnectionId> have_spoken_;
  Connection* supervisor_ = nullptr;
  std::vector<protocol::Message> for_supervisor_;  // until it is connected
  Time reached_supervisor_at_{};
};

class Worker final : public Process {
 public:
  Worker(World& world, JobStep& step, int task, Node& where);

  void signal(int which) override { runner_.dispatch(Signalled{which}); }

  const int number;
  std::optional<Coordinator> coordinator;

 private:
  void on_exit(int status) override;
  void dial(int tries);
  void perform(const worker::Machine::Effect& effect);
  void hash(const protocol::HashFiles& request);
  void finish();

  World& world_;
  JobStep& step_;
  Runner<worker::Machine> runner_;
  Connection* link_ = nullptr;
  Rank* rank_ = nullptr;
  Training* training_ = nullptr;
  bool is_finishing_ = false;
};

}  // namespace run::simulator
