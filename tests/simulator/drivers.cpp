#include "drivers.hpp"

#include "base/back_off.hpp"
#include "supervisor/failover.hpp"
#include "supervisor/requeue.hpp"

namespace run::simulator {
namespace {

// What supervisor::fail_over does, in simulated time.
class Failover {
 public:
  Failover(World& world, Process& process, Supervisor& supervisor, int attempt, supervisor::Takeover& state,
           Action then)
      : world_(world),
        process_(process),
        supervisor_(supervisor),
        attempt_(attempt),
        state_(state),
        then_(std::move(then)),
        thread_(world, process),
        access_(world, process.node, thread_, supervisor.allocation()) {
    state.has_claimed = false;
    access_.is_killed_before_requeue =
        dynamic_cast<Worker*>(&process) != nullptr && supervisor.has_living_backup() && world.one_in(4);
    try_once(1);
  }

  static bool can_reach(const Process& from, const Supervisor& supervisor) {
    return supervisor.is_alive() && from.node.can_talk_to(supervisor.node);
  }

 private:
  void try_once(int failures) {
    if (!state_.has_claimed && can_reach(process_, supervisor_)) return process_.after(0ms, then_);
    process_.after(3s, [this, failures] {
      thread_.post([this, failures]() -> Action {
        if (world_.folder.attempts() > attempt_ + 2 ||
            (!state_.has_claimed && can_reach(process_, supervisor_)))
          return then_;
        try {
          supervisor::take_over(access_, world_.scenario.rules, attempt_, process_.node.name, state_);
          return then_;
        } catch (const Killed&) {
          world_.disturb();
          return [this] { process_.kill(); };
        } catch (const Error&) {
          return [this, failures] {
            process_.after(back_off(failures, 30s), [this, failures] { try_once(failures + 1); });
          };
        }
      });
    });
  }

  World& world_;
  Process& process_;
  Supervisor& supervisor_;
  int attempt_;
  supervisor::Takeover& state_;
  Action then_;
  Thread thread_;
  SimulatedAccess access_;
};

// What supervisor::run_as_backup does.
class Backup final : public Process {
 public:
  Backup(World& world, Node& where, Supervisor& supervisor)
      : Process(world, where), world_(world), supervisor_(supervisor) {
    look(0);
  }

  void signal(int number) override {
    if (number != SIGUSR1) exit(0);
  }

 private:
  void look(int misses) {
    after(4s, [this, misses] {
      if (Failover::can_reach(*this, supervisor_)) return look(0);
      if (misses < 3) return look(misses + 1);
      world_.make<Failover>(world_, *this, supervisor_, world_.folder.attempts() - 1, takeover_,
                            [this, misses] { look(misses); });
    });
  }

  World& world_;
  Supervisor& supervisor_;
  supervisor::Takeover takeover_;
};

}  // namespace

// The supervisor

Supervisor::Supervisor(World& world, const store::Allocation& allocation)
    : Process(world, world.node(allocation.node)),
      world_(world),
      thread_(world, *this),
      access_(world, node, thread_, allocation) {
  world.slurm->all_processes.push_back(this);
  start(world.now() + supervisor::kLongestWaitForEarlierJob);
}

void Supervisor::start(Time give_up_at) {
  thread_.post([this, give_up_at]() -> Action {
    if (world_.now() < give_up_at && early_signals_.empty() &&
        supervisor::earlier_job_may_have_ranks(access_, access_.history()))
      return [this, give_up_at] { after(2s, [this, give_up_at] { start(give_up_at); }); };
    begin();
    return nullptr;
  });
}

void Supervisor::begin() {
  const Scenario& scenario = world_.scenario;
  if (const auto status = supervisor::refuse_to_start(access_, scenario.rules)) return exit(*status);
  const store::History history = access_.history();
  Strings first_nodes = world_.slurm->nodes;
  first_nodes.resize(
      std::ssize(first_nodes) != scenario.nodes ? scenario.rules.nodes.fitting(first_nodes.size()) : 0);
  const supervisor::Settings settings{
      .host = node.name,
      .stop = {allocation(), history.launch_number(), SIGUSR1, /*margin=*/2min},
      .rules = scenario.rules,
      .timing = scenario.timing,
      .first_nodes = first_nodes};
  runner_.emplace(
      world_, *this, supervisor::Machine(settings), [this](const auto& effect) { perform(effect); },
      [this] {
        if (const auto status = runner_->machine.exit_status())
          once([this] { return thread_.is_idle(); }, [this, status] { exit(*status); });
      });
  Slurm& slurm = *world_.slurm;
  for (size_t i = 1;
       scenario.dispensable_nodes() > 0 && i < std::min<size_t>(slurm.nodes.size(), 1 + supervisor::kBackups);
       ++i) {
    if (!slurm.is_running() || !slurm.answers(node) || !world_.node(slurm.nodes[i]).is_reachable()) continue;
    Process* backup = backups_.emplace_back(&world_.make<Backup>(world_, world_.node(slurm.nodes[i]), *this));
    slurm.tasks.push_back(backup);
    slurm.all_processes.push_back(backup);
  }
  runner_->dispatch(claim(history, access_.progress(history)));
  for (const int number : early_signals_) signal(number);
}

supervisor::AttemptClaimed Supervisor::claim(const store::History& history,
                                             const store::CheckpointProgress& progress) {
  log.clear();
  return {access_.claim_attempt(history, progress) ? std::optional(history.next_attempt()) : std::nullopt,
          access_.wall_time(), history.seconds_used(),
          supervisor::is_resumable(history, world_.scenario.rules)};
}

void Supervisor::signal(int number) {
  runner_ ? runner_->dispatch(Signalled{number}) : early_signals_.push_back(number);
}

Connection* Supervisor::accept(const JobStep& step, Connection::End coordinator) {
  if (&step != step_) return nullptr;
  return coordinator_ = &world_.make<Connection>(
             world_, std::move(coordinator),
             Connection::End{
                 this,
                 [this](const auto& message) { runner_->dispatch(supervisor::FromCoordinator{message}); },
                 [this](const auto& reason) { runner_->dispatch(supervisor::CoordinatorClosed{reason}); }});
}

void Supervisor::on_job_step_exit(int status) {
  after(1ms, [this, status] { runner_->dispatch(supervisor::JobStepExited{{status}}); });
}

void Supervisor::on_exit(int status) {
  world_.trace("the supervisor on {} exits with {}", node.name, status);
  if (step_ != nullptr) step_->kill();
  if (after_exit) return after_exit();
  if (world_.slurm->supervisor == this) world_.slurm->on_script_exit(status);
}

void Supervisor::in_background(std::function<std::optional<supervisor::Machine::Event>()> work) {
  thread_.post([this, work = std::move(work)]() -> Action {
    return [this, event = work()] {
      if (event) runner_->dispatch(*event);
    };
  });
}

void Supervisor::ask(const supervisor::Query& query) {
  std::tie(has_query_begun_, is_query_abandoned_) = std::pair(false, false);
  thread_.post([this, query]() -> Action {
    has_query_begun_ = true;
    supervisor::Answer answer = answer_query(access_, query, world_.scenario.rules);
    if (is_query_abandoned_) thread_.take_no_time();
    return [this, answer]() mutable {
      has_query_begun_ = false;
      if (is_query_abandoned_ && answer.query.slurm != supervisor::AskSlurm::kNo)
        std::tie(answer.job, answer.error) = std::pair(std::nullopt, "the query was abandoned");
      std::tie(answer.srun_output, answer.wall_time) = std::pair(log, access_.wall_time());
      runner_->dispatch(answer);
    };
  });
}

void Supervisor::perform(const supervisor::Machine::Effect& effect) {
  using namespace supervisor;
  const auto leave = [this](const Action& work) {
    in_background([work] {
      try {
        work();
        return LeaveFinished{};
      } catch (const Error& error) {
        return LeaveFinished{error.what()};
      }
    });
  };
  std::visit(Overloaded{[&](const StartJobStep& start) {
                          if (coordinator_ != nullptr)
                            std::exchange(coordinator_, nullptr)->close(Connection::kListener);
                          step_ = &world_.make<JobStep>(world_, *this, start, step_);
                        },
                        [&](const SignalJobStep& one) { step_->signal(one.signal); },
                        [&](const supervisor::ToCoordinator& one) {
                          coordinator_->send(Connection::kListener, one.message);
                        },
                        [&](const Note& note) { world_.trace("supervisor: {}", note.text); },
                        [&](const Query& query) { ask(query); },
                        [&](const AbandonQuery&) {
                          is_query_abandoned_ = true;
                          if (has_query_begun_) thread_.interrupt();
                        },
                        [&](const ClaimAttempt& one) {
                          in_background([this, one] { return claim(one.history, one.progress); });
                        },
                        [&](const Record& one) {
                          in_background([this, one] {
                            access_.record(one.event);
                            return std::nullopt;
                          });
                        },
                        [&](const SignalWorkers&) {
                          if (!world_.slurm->answers(node)) return step_->signal(SIGTERM);
                          for (Worker* worker : step_->workers) world_.slurm->send(*worker, SIGTERM);
                        },
                        [&](const Requeue& one) {
                          leave([this, one] { requeue_run(access_, one.job, one.decision); });
                        },
                        [&](const EndRun& one) {
                          leave([this, one] {
                            access_.end_run(one.verdict);
                            if (one.cancels_job && world_.slurm->answers(node)) world_.slurm->cancel();
                          });
                        },
                        [](const auto& /*has_no_bearing_on_recovery*/) {}},
             effect);
}

// srun

JobStep::JobStep(World& world, Supervisor& parent, const supervisor::StartJobStep& start,
                 const JobStep* before)
    : Process(world, parent.node), supervisor(parent), first_attempt(start.attempt), world_(world) {
  Slurm& slurm = *world.slurm;
  slurm.all_processes.push_back(this);
  world.trace("srun for attempt {} on [{}]", start.attempt, join(start.nodes, ","));
  if (!slurm.answers(node)) {
    parent.log = "srun: error: Unable to contact slurm controller (connect failure)\n";
    after(9s, [this] { exit(1); });
    return;
  }
  after(slurm.slowness, [this, start, before] {
    once([start, before] { return before == nullptr || start.overlaps || !before->holds_nodes(); },
         [this, start] { launch(start.nodes); });
  });
}

bool JobStep::holds_nodes() const {
  return std::ranges::any_of(workers, [](const Worker* one) {
    return !one->node.is_marked_down && (one->is_alive() || !one->node.is_up);
  });
}

void JobStep::launch(Strings nodes) {
  Slurm& slurm = *world_.slurm;
  const Scenario& scenario = world_.scenario;
  const size_t size = nodes.empty() ? static_cast<size_t>(scenario.nodes) : nodes.size();
  if (scenario.rules.nodes.fitting(size) != size)
    throw Violation(fmt::format("a job step has {} nodes", size));
  if (nodes.empty()) nodes = slurm.nodes;
  nodes.resize(std::min(nodes.size(), size));
  if (slurm.supervisor != &supervisor || !slurm.is_running() || nodes.size() < size ||
      !std::ranges::all_of(nodes, [&](const std::string& name) { return has(slurm.nodes, name); })) {
    supervisor.log =
        "srun: error: Unable to create step for job: Requested node configuration is not available\n";
    return exit(1);
  }
  std::ranges::sort(nodes, {}, [](const std::string& name) { return std::stoi(name.substr(1)); });
  layout = {.launcher = layout::Launcher::kSlurm,
            .step = slurm.next_step++,
            .hosts = nodes,
            .tasks_per_node = std::vector(nodes.size(), scenario.tasks_per_node),
            .world_size = static_cast<int>(size) * scenario.tasks_per_node};
  for (int task = 0; task < layout.world_size; ++task) {
    running_.insert(task);
    Node& where = world_.node(nodes[static_cast<size_t>(task / scenario.tasks_per_node)]);
    after(world_.between(10ms, 400ms), [this, task, &where] {
      if (is_killing_) return note_task_end(task, 1);
      if (where.can_talk_to(node)) {
        Worker* worker = workers.emplace_back(&world_.make<Worker>(world_, *this, task, where));
        world_.slurm->tasks.push_back(worker);
        return world_.slurm->all_processes.push_back(worker);
      }
      where.has_had_fault = true;    // as far as this node can tell
      if (world_.one_in(3)) return;  // the launch hangs
      after(10s, [this, task, &where] {
        supervisor.log += fmt::format(
            "srun: error: Task launch for StepId=1.0 failed on node {}: Communication connection failure\n",
            where.name);
        note_task_end(task, 1);
      });
    });
  }
}

Training& JobStep::training(int attempt) {
  Training*& one = trainings_[attempt];
  if (one == nullptr)
    one = &world_.make<Training>(world_, attempt, layout.world_size, attempt == first_attempt);
  return *one;
}

void JobStep::signal(int number) {
  if (number == SIGKILL || running_.empty()) return kill();
  kill_tasks();
}

void JobStep::kill_tasks() {
  if (std::exchange(is_killing_, true) || !node.is_up) return;
  for (Worker* worker : workers) {
    if (&worker->node == &node)
      world_.after(1ms, [worker] { worker->kill(); });
    else if (node.is_reachable())
      world_.slurm->send(*worker, SIGKILL);
  }
}

void JobStep::on_node_failure(const Node& failed) {
  if (!has(layout.hosts, failed.name)) return;
  for (Worker* worker : workers) world_.slurm->send(*worker, SIGKILL);
  for (const int task : std::set(running_)) {
    if (layout.hosts[static_cast<size_t>(task / world_.scenario.tasks_per_node)] == failed.name)
      once([this] { return node.is_reachable(); }, [this, task] { note_task_end(task, 1); });
  }
}

void JobStep::on_task_exit(const Worker& worker, int status) {
  if (!worker.node.is_up) return;
  once([this, &worker] { return worker.node.can_talk_to(node); },
       [this, task = worker.number, status] {
         after(world_.between(1ms, 50ms), [this, task, status] { note_task_end(task, status); });
       });
}

void JobStep::note_task_end(int task, int status) {
  running_.erase(task);
  status_ = std::max(status_, status);
  if (status != 0) kill_tasks();
  if (running_.empty()) exit(status_);
}

void JobStep::on_exit(int status) {
  world_.trace("srun exits with {}", status);
  kill_tasks();
  supervisor.on_job_step_exit(status);
}

// The coordinator

Coordinator::Coordinator(World& world, Worker& host, JobStep& step)
    : world_(world),
      host_(host),
      step_(step),
      runner_(world, host,
              coordinator::Machine(
                  {step.layout, host.node.name, world.scenario.timing, world.scenario.checkpoint_every,
                   world.scenario.rules.resumable, /*fails_on_nan=*/false, /*is_supervised=*/true,
                   /*can_change_nodes=*/true, kRunDir, /*ranks_per_worker=*/1, /*is_monitored=*/true,
                   coordinator::OnSlowRank::kReplace},
                  step.first_attempt),
              [this](const auto& effect) { perform(effect); }),
      log_thread_(world, host),
      checkpoint_thread_(world, host) {
  dial_supervisor();
}

void Coordinator::dial_supervisor() {
  host_.once(
      [this] { return step_.supervisor.is_alive() && host_.node.can_talk_to(step_.supervisor.node); },
      [this] {
        supervisor_ = step_.supervisor.accept(
            step_,
            {&host_, [this](const auto& message) { runner_.dispatch(coordinator::FromSupervisor{message}); },
             [this](const auto& reason) { runner_.dispatch(coordinator::SupervisorClosed{reason}); }});
        reached_supervisor_at_ = world_.now();
        for (const protocol::Message& message : std::exchange(for_supervisor_, {})) tell_supervisor(message);
      });
}

void Coordinator::tell_supervisor(const protocol::Message& message) {
  if (supervisor_ == nullptr) return for_supervisor_.push_back(message);
  supervisor_->send(Connection::kDialer, message);
  if (!supervisor_->is_cut()) reached_supervisor_at_ = world_.now();
  // The kernel gives the connection up.
  if (world_.now() - reached_supervisor_at_ <= world_.scenario.timing.heartbeat) return;
  supervisor_->close(Connection::kDialer);
  host_.after(0ms, [this] {
    runner_.dispatch(coordinator::SupervisorClosed{"Connection timed out", /*timed_out=*/true});
  });
}

Connection* Coordinator::accept(Connection::End worker) {
  if (!is_listening_) return nullptr;
  const coordinator::ConnectionId id = workers_.size();
  const auto on_message = [this, id](const protocol::Message& message) {
    have_spoken_.insert(id);
    runner_.dispatch(coordinator::FromWorker{id, message});
  };
  const auto on_closed = [this, id](const std::string& reason) {
    runner_.dispatch(coordinator::WorkerClosed{id, reason});
  };
  return workers_.emplace_back(
      &world_.make<Connection>(world_, std::move(worker), Connection::End{&host_, on_message, on_closed}));
}

void Coordinator::answer(Thread& thread, std::function<coordinator::Machine::Event()> work) {
  thread.post([this, work = std::move(work)]() -> Action {
    return [this, event = work()] { runner_.dispatch(event); };
  });
}

void Coordinator::hash_next_save() {
  protocol::HashFiles request{.sync = true};
  for (int file = world_.below(5); file > 0; --file) request.files.push_back({std::to_string(file), 1 << 30});
  answer(checkpoint_thread_, [request] { return coordinator::HashesNeeded{request}; });
}

coordinator::Machine::Event Coordinator::commit(const checkpoint::Save& save) {
  checkpoint_thread_.take_time(world_.between(10ms, 2s));
  if (world_.folder.attempts() > attempt_ + 1)
    return coordinator::Failed{{.cause = cause::kCheckpoint, .detail = "a later attempt has taken over"}};
  world_.folder.checkpoints.push_back({save.id.step});
  record({"checkpoint", {{"step", save.id.step}, {"advanced", true}}});
  return coordinator::CommitDone{save.id, {save.id.step, "a folder"}};
}

void Coordinator::perform(const coordinator::Machine::Effect& effect) {
  using namespace coordinator;
  std::visit(
      Overloaded{
          [&](const Send& send) { workers_[send.id]->send(Connection::kListener, send.message); },
          [&](const Broadcast& all) {
            for (const ConnectionId id : have_spoken_) workers_[id]->send(Connection::kListener, all.message);
          },
          [&](const Disconnect& one) { workers_[one.id]->close(Connection::kListener); },
          [&](const StopListening&) { is_listening_ = false; },
          [&](const ToSupervisor& one) { tell_supervisor(one.message); },
          [&](const OpenAttempt& open) { std::tie(attempt_, has_pruned_) = std::pair(open.number, false); },
          [&](const CompareWithSiblings& one) {
            const int64_t step = one.line.at("step");
            if (step >= world_.scenario.pruned_at && !std::exchange(has_pruned_, true))
              answer(log_thread_, [step] {
                return Pruned{{.cause = cause::kPruned, .detail = "it is behind", .step = step}};
              });
          },
          [&](const Record& one) {
            log_thread_.post([this, one] {
              record(one.event);
              return nullptr;
            });
          },
          [&](const PrepareAttempt&) {
            answer(checkpoint_thread_, [this] {
              const auto file =
                  world_.scenario.uses_client() ? std::nullopt : world_.folder.newest_valid_checkpoint();
              const auto& attempts = world_.folder.history().attempts;
              return Prepared{{.attempt = attempt_, .checkpoint = file ? std::to_string(*file) : ""},
                              attempt_ > 0 && attempts[static_cast<size_t>(attempt_ - 1)].failed_gpu_check,
                              {},
                              world_.folder.history().failures_since_resume(),
                              world_.scenario.pruned_at.has_value()};
            });
          },
          [&](const FindLatest&) {
            answer(checkpoint_thread_, [this] {
              const auto step = world_.folder.newest_valid_checkpoint();
              record({"resumed", {{"step", or_null(step)}}});
              return LatestFound{{step, "a folder"}};
            });
          },
          [&](const Commit& one) {
            saves_.push_back(one.save);
            if (saves_.size() == 1) hash_next_save();
          },
          [&](const GiveHashes&) {
            answer(checkpoint_thread_, [this, save = saves_.front()] { return commit(save); });
            saves_.pop_front();
            if (!saves_.empty()) hash_next_save();
          },
          [&](const MeasureDiskWork&) {
            if (!checkpoint_thread_.is_blocked() && !log_thread_.is_blocked() && saves_.empty())
              host_.after(0ms, [this] { runner_.dispatch(DiskWorkHasMoved{}); });
          },
          [&](const CloseAttempt&) {
            host_.once([this] { return saves_.empty(); },
                       [this] {
                         checkpoint_thread_.post([this]() -> Action {
                           return [this] { answer(log_thread_, [] { return AttemptClosed{}; }); };
                         });
                       });
          },
          [](const auto& /*has_no_bearing_on_recovery*/) {}},
      effect);
}

// The worker

Worker::Worker(World& world, JobStep& step, int task, Node& where)
    : Process(world, where),
      number(task),
      world_(world),
      step_(step),
      runner_(
          world, *this,
          worker::Machine({.arrival = {task, task / world.scenario.tasks_per_node, where.name},
                           .timing = world.scenario.timing,
                           .resumable = world.scenario.rules.resumable},
                          step.first_attempt),
          [this](const auto& effect) { perform(effect); },
          [this] {
            if (runner_.machine.is_done() && !std::exchange(is_finishing_, true))
              after(0ms, [this] { finish(); });
          }) {
  if (task == 0) coordinator.emplace(world, *this, step);
  dial(0);
}

void Worker::dial(int tries) {
  after(std::min<Duration>(tries * 100ms, 2s), [this, tries] {
    const auto host = std::ranges::find(step_.workers, 0, &Worker::number);
    if (host != step_.workers.end() && (*host)->is_alive() && !(*host)->is_frozen() &&
        node.can_talk_to((*host)->node) && (*host)->coordinator) {
      link_ = (*host)->coordinator->accept(
          {this, [this](const auto& message) { runner_.dispatch(worker::FromCoordinator{message}); },
           [this](const auto& reason) { runner_.dispatch(worker::CoordinatorClosed{reason}); }});
    }
    // A node that does not arrive is blamed, whichever end of its link is at fault.
    node.has_had_fault |= !world_.node(step_.layout.hosts.front()).is_reachable();
    link_ != nullptr ? runner_.dispatch(worker::Connected{}) : dial(tries + 1);
  });
}

void Worker::perform(const worker::Machine::Effect& effect) {
  std::visit(
      Overloaded{[&](const worker::ToCoordinator& one) { link_->send(Connection::kDialer, one.message); },
                 [&](const worker::ToRanks& one) {
                   if (const auto* prepare = std::get_if<protocol::Prepare>(&one.message)) {
                     training_ = &step_.training(prepare->attempt);
                     rank_ = &training_->add_rank(*this, number, [this](protocol::Message message) {
                       after(0ms, [this, message = std::move(message)] {
                         runner_.dispatch(worker::FromRanks{message});
                       });
                     });
                   }
                   rank_->take(one.message);
                 },
                 [&](const worker::ToHasher& one) { hash(one.request); },
                 [&](const worker::TakeHeartbeat& one) { rank_->tick(one.elapsed); },
                 [&](const worker::ReportLoss& loss) {
                   world_.trace("worker {} gives up: {}", number, loss.reason.value_or("no coordinator"));
                 },
                 [](const worker::PassSignal&) {}, [](const worker::PauseRanks&) {}},
      effect);
}

void Worker::hash(const protocol::HashFiles& request) {
  const protocol::FileHashes answer{std::vector<protocol::FileHash>(request.files.size()), "", request.batch};
  after(world_.between(1ms, 500ms), [this, answer] {
    once([this] { return world_.folder.stalls == 0; },
         [this, answer] { runner_.dispatch(worker::FromHasher{answer}); });
  });
}

// As in submit/run_as_worker.cpp.
void Worker::finish() {
  const worker::Result result = runner_.machine.result();
  const bool has_lost_supervisor = coordinator && coordinator->machine().has_lost_supervisor();
  const int per_node = world_.scenario.tasks_per_node;
  const bool is_backup = number % per_node == 0 && number / per_node <= supervisor::kBackups;
  for (const auto& [connection, side] : sockets) connection->close(side);
  if (world_.scenario.is_shared() || (!has_lost_supervisor && !(result.lost_coordinator && is_backup)))
    return exit(result.status);
  const int attempt = coordinator ? coordinator->machine().attempt() : result.attempt;
  world_.make<Failover>(world_, *this, step_.supervisor, attempt, world_.make<supervisor::Takeover>(),
                        [this, result] { exit(result.status); });
}

void Worker::on_exit(int status) {
  if (training_ != nullptr && node.is_up && rank_->is_running()) training_->on_rank_death();
  step_.on_task_exit(*this, status);
}

}  // namespace run::simulator
