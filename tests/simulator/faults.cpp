#include "faults.hpp"

#include "drivers.hpp"
#include "runs/stop.hpp"

namespace run::simulator {
namespace {

template <typename T>
T* pick_or_null(World& world, const std::vector<T*>& items) {
  return items.empty() ? nullptr : world.pick(items);
}

Rank* any_rank(World& world) {
  std::vector<Rank*> ranks =
      world.training != nullptr ? world.training->running_ranks() : std::vector<Rank*>();
  std::erase_if(ranks, [](const Rank* rank) { return rank->has_died(); });
  return pick_or_null(world, ranks);
}

JobStep* job_step(World& world) {
  JobStep* step = world.slurm->supervisor != nullptr ? world.slurm->supervisor->job_step() : nullptr;
  return step != nullptr && step->is_alive() ? step : nullptr;
}

Worker* any_worker(World& world) {
  std::vector<Worker*> workers =
      job_step(world) != nullptr ? job_step(world)->workers : std::vector<Worker*>();
  std::erase_if(workers, [](const Worker* worker) { return !worker->is_alive(); });
  return pick_or_null(world, workers);
}

Node* any_node(World& world) {
  return world.slurm->is_running() ? &world.node(world.pick(world.slurm->nodes)) : nullptr;
}

bool user_can_reach_slurm(World& world) { return world.slurm->outages == 0 && !world.is_cancelled; }

// A fault that ends by itself.
bool lasting(World& world, Duration time, Action end) {
  ++world.active_faults;
  world.disturb();
  world.after(time, [&world, end = std::move(end)] {
    end();
    --world.active_faults;
    world.disturb();
  });
  return true;
}

// Silence between two nodes does not say which is at fault. So `run` may also blame the coordinator's node if
// all others are faulty, and any other node if the coordinator's is faulty and has no second witness.
void note_node_fault(World& world, Node& node) {
  node.has_had_fault = true;
  const Strings& hosts = world.slurm->nodes;
  const auto is_healthy = [&](const std::string& name) { return !world.node(name).has_had_fault; };
  if (std::ranges::count_if(hosts, is_healthy) > 1 + world.scenario.dispensable_nodes()) return;
  for (const std::string& name : hosts) world.node(name).has_had_fault = true;
}

// A worker that is gone cannot tell the coordinator whether its own node is the silent one.
void lose_witness(World& world) {
  const auto is_faulty = [&](const std::string& name) { return world.node(name).active_faults > 0; };
  if (std::ssize(world.slurm->nodes) > 3 + world.scenario.dispensable_nodes() ||
      std::ranges::none_of(world.slurm->nodes, is_faulty))
    return;
  for (const std::string& name : world.slurm->nodes) world.node(name).has_had_fault = true;
}

bool on_node(World& world, Node& node, Duration time, Action end) {
  world.trace("  on {}, for {}", node.name, format_duration(time));
  node.has_fault_upon_fault =
      node.active_faults > 0 || world.now() - node.changed_at < world.scenario.timing.heartbeat;
  ++node.active_faults;
  node.changed_at = world.now();
  note_node_fault(world, node);
  return lasting(world, time, [&world, &node, end = std::move(end)] {
    world.trace("the fault on {} ends", node.name);
    end();
    --node.active_faults;
    node.changed_at = world.now();
    if (node.is_reachable()) node.is_marked_down = false;
    for (Connection* connection : world.connections) connection->flush();
  });
}

bool fail_rank(World& world, const std::optional<Evidence>& evidence, Blame blame, Duration delay) {
  Rank* rank = any_rank(world);
  if (rank == nullptr) return false;
  world.trace("  rank {}", rank->number());
  // Where peers do not notice that a rank has gone, only a hang shows one that exits with 0 or never.
  if (world.scenario.peers_notice_death ? rank->is_in_collective() && world.training->has_made_steps()
                                        : evidence && delay < 20s)
    world.training->expect_cause(*rank);
  world.disturb();
  if (blame != Blame::kNone || !evidence || delay > 20s || world.training->has_early_exit)
    ++rank->worker().node.failed_ranks;
  rank->fail(evidence, blame, delay);
  return true;
}

bool rank_raises(World& world) {
  return fail_rank(world, Evidence{1, 0, "RuntimeError: shapes"}, Blame::kNone, world.between(0ms, 1s));
}
bool rank_is_killed(World& world) { return fail_rank(world, Evidence{0, SIGKILL}, Blame::kMaybe, 0ms); }
bool rank_exits_slowly(World& world) {
  return fail_rank(world, Evidence{1, 0, "ValueError: late"}, Blame::kNone,
                   world.one_in(3) ? 24h : world.between(3s, 12s));
}
// With one rank, or in the last steps, that would be the program's proper end.
bool rank_exits_with_zero(World& world) {
  return world.training != nullptr && world.training->running_ranks().size() > 1 &&
         world.training->has_made_steps() && !std::exchange(world.training->has_early_exit, true) &&
         fail_rank(world, std::nullopt, Blame::kNone, 0ms);
}

bool rank_is_frozen(World& world) {
  Rank* rank = any_rank(world);
  if (rank == nullptr) return false;
  world.training->expect_cause(*rank);
  world.disturb();
  ++rank->worker().node.failed_ranks;
  return rank->is_frozen = true;
}

bool gpu_fails(World& world) {
  Rank* rank = any_rank(world);
  if (rank == nullptr) return false;
  Node& node = rank->worker().node;
  node.has_bad_gpu = true;
  rank->fail(Evidence{1, 0, "RuntimeError: ECC", Symptom::kKnownCause}, Blame::kNode, 0ms);
  return on_node(world, node, world.between(10s, 2min), [&node] { node.has_bad_gpu = false; });
}

bool gpu_is_sick(World& world) {
  Node* node = any_node(world);
  if (node == nullptr) return false;
  node->has_sick_gpu = true;
  return on_node(world, *node, world.between(10s, 2min), [node] { node->has_sick_gpu = false; });
}

bool node_is_slow(World& world) {
  Node* node = any_node(world);
  if (node == nullptr) return false;
  node->is_slow = true;
  return on_node(world, *node, world.between(10s, 3min), [node] { node->is_slow = false; });
}

bool worker_is_killed(World& world) {
  Worker* worker = any_worker(world);
  if (worker == nullptr) return false;
  world.trace("  worker {}", worker->number);
  world.disturb();
  lose_witness(world);
  worker->kill();
  return true;
}

bool worker_is_frozen(World& world) {
  Worker* worker = any_worker(world);
  if (worker == nullptr) return false;
  worker->freeze();
  worker->was_frozen_alone = true;
  return on_node(world, worker->node, world.between(1s, 30s), [worker] { worker->thaw(); });
}

bool srun_is_killed(World& world) {
  if (job_step(world) == nullptr) return false;
  world.disturb();
  job_step(world)->kill();
  return true;
}

bool crash(World& world, Node* node) {
  if (node == nullptr || !node->is_up) return false;
  node->is_up = false;
  for (size_t i = 0; i < world.processes.size(); ++i) {
    if (&world.processes[i]->node == node) world.processes[i]->kill();
  }
  // Slurm gives up the jobs of a node that has rebooted.
  return on_node(world, *node, world.between(20s, 100s), [&world, node] {
    if (world.slurm->outages == 0)
      world.slurm->mark_down(*node);
    else
      world.slurm->rebooted.push_back(node);
    node->is_up = true;
  });
}

bool node_crashes(World& world) { return crash(world, any_node(world)); }

bool slurm_marks_node_down(World& world) {
  Node* node = any_node(world);
  if (world.slurm->outages > 0 || !crash(world, node)) return false;
  world.slurm->mark_down(*node);
  return true;
}

bool partition(World& world, int sends, int receives) {
  Node* node = any_node(world);
  if (node == nullptr) return false;
  node->sends_blocked += sends;
  node->receives_blocked += receives;
  return on_node(world, *node, world.between(1s, world.one_in(2) ? 16s : 90s), [node, sends, receives] {
    node->sends_blocked -= sends;
    node->receives_blocked -= receives;
  });
}

bool node_is_cut_off(World& world) { return partition(world, 1, 1); }
bool partition_is_one_way(World& world) {
  return world.one_in(2) ? partition(world, 1, 0) : partition(world, 0, 1);
}

bool messages_are_delayed(World& world) {
  Node* node = any_node(world);
  if (node == nullptr) return false;
  node->extra_delay = world.between(100ms, 1s);
  return on_node(world, *node, world.between(5s, 40s), [node] { node->extra_delay = {}; });
}

bool messages_are_lost(World& world) {
  world.lost_connection_at = world.now();
  std::vector<Connection*> open = world.connections;
  std::erase_if(open, [](const Connection* connection) { return !connection->is_open(); });
  if (open.empty()) return false;
  world.disturb();
  lose_witness(world);
  world.pick(open)->reset();
  return true;
}

bool controller_is_down(World& world) {
  ++world.slurm->outages;
  return lasting(world, world.between(5s, 90s), [&world] { --world.slurm->outages; });
}

bool controller_is_slow(World& world) {
  world.slurm->slowness = world.between(1s, 30s);
  return lasting(world, world.between(10s, 3min), [&world] { world.slurm->slowness = {}; });
}

bool file_system_stalls(World& world) {
  const auto count = [&world](int change) {
    world.folder.stalls += change;
    if (world.training != nullptr) ++world.training->stall_disturbances;
  };
  count(1);
  return lasting(world, world.between(1s, 2 * world.scenario.timing.limits.start.value_or(0s)),
                 [count] { count(-1); });
}

bool clock_jumps(World& world) {
  Node* node = any_node(world);
  if (node != nullptr) node->clock_error = world.between(-60s, 60s);
  return node != nullptr;
}

// It must cost nothing, so it does not count as a disturbance.
bool job_is_suspended(World& world) {
  Slurm& slurm = *world.slurm;
  if (!slurm.is_running() || world.active_faults > 0 || world.now() - world.disturbed_at < 5s ||
      slurm.job().preempt_time >= slurm.job().start_time || slurm.is_suspended)
    return false;
  const Duration time = world.between(5s, 3min);
  const std::vector<Process*> frozen = slurm.living_processes();
  Training* training = world.training;
  for (Process* process : frozen) process->freeze();
  if (training != nullptr) ++training->suspensions;
  slurm.extend(time + 1s);
  slurm.is_suspended = true;
  world.after(time, [&world, frozen, training] {
    for (Process* process : frozen) process->thaw();
    if (training != nullptr) --training->suspensions;
    world.slurm->is_suspended = false;
    world.busy_at = world.now();
  });
  return true;
}

bool checkpoint_is_damaged(World& world) {
  if (world.folder.checkpoints.empty()) return false;
  world.disturb();
  return world.folder.checkpoints.back().is_damaged = true;
}

bool job_is_preempted(World& world) {
  Slurm& slurm = *world.slurm;
  if (!slurm.is_running() || slurm.outages > 0 || slurm.job().preempt_time >= slurm.job().start_time)
    return false;
  slurm.preempt(world.one_in(2) ? 0s : 60s);
  return true;
}

bool job_is_requeued(World& world) {
  if (!world.slurm->is_running() || !world.scenario.may_requeue || world.slurm->outages > 0) return false;
  world.slurm->requeue(/*only_if_running=*/true);
  return true;
}

bool time_is_up(World& world) {
  if (!world.slurm->is_running() || world.slurm->outages > 0 || any_rank(world) == nullptr ||
      !world.training->has_made_steps())
    return false;
  world.slurm->signal_tasks(SIGUSR1);
  return true;
}

// What `run stop` and `run cancel` do, until the run has ended.
void keep_asking(World& world, bool cancel, const std::string& asked_job) {
  Slurm& slurm = *world.slurm;
  const std::string job = world.folder.history().launches.back().job_id.value_or("");
  if (slurm.has_ended()) {
    world.is_being_stopped = false;
    if (!cancel && !world.is_cancelled && !world.has_succeeded()) slurm.submit(/*follows=*/false);
    return;
  }
  if (job != asked_job) world.folder.add_request(cancel, job);
  if (slurm.outages == 0 && job != slurm.job_id()) slurm.cancel_follow_up();
  if (slurm.outages == 0 && (cancel || !slurm.is_running())) slurm.cancel();
  if (slurm.outages == 0 && slurm.is_running()) slurm.send(*slurm.supervisor, SIGTERM);
  world.after(3s, [&world, cancel, job] { keep_asking(world, cancel, job); });
}

bool run_is_stopped_and_resumed(World& world) {
  if (world.scenario.is_shared() || world.is_cancelled || world.slurm->has_ended() ||
      std::exchange(world.is_being_stopped, true))
    return false;
  keep_asking(world, /*cancel=*/false, "");
  return true;
}

bool other_point_is_stopped(World& world) {
  if (world.other_points.empty() || !user_can_reach_slurm(world)) return false;
  auto point = std::next(world.other_points.begin(), world.below(std::ssize(world.other_points)));
  point->second.history.requests.emplace_back();
  if (world.slurm->is_running()) world.slurm->send(*world.slurm->script, runs::kLookForRequests);
  return true;
}

bool run_is_cancelled(World& world) {
  if (world.scenario.is_shared() || !user_can_reach_slurm(world) || world.slurm->has_ended()) return false;
  world.disturb();
  keep_asking(world, /*cancel=*/true, "");
  return world.is_cancelled = true;
}

bool job_is_cancelled(World& world) {
  Slurm& slurm = *world.slurm;
  // scancel knows nothing of a follow-up job.
  if (!user_can_reach_slurm(world) || !world.scenario.may_requeue || slurm.would_hide_cancel() ||
      world.is_being_stopped || slurm.has_follow_up())
    return false;
  if (world.one_in(2)) return slurm.cancels_before_next_requeue = true;
  return world.is_cancelled = slurm.cancel();
}

constexpr auto kKinds = std::to_array<FaultKind>({
    {"a rank raises", 8, rank_raises},
    {"a rank is killed", 8, rank_is_killed},
    {"a rank exits slowly", 4, rank_exits_slowly},
    {"a rank exits with 0", 3, rank_exits_with_zero},
    {"a rank is frozen", 4, rank_is_frozen},
    {"a GPU fails", 2, gpu_fails},
    {"a GPU's driver reports a fault", 1, gpu_is_sick},
    {"a node is slow", 2, node_is_slow},
    {"a worker is killed", 6, worker_is_killed},
    {"a worker is frozen", 3, worker_is_frozen},
    {"srun is killed", 3, srun_is_killed},
    {"a node crashes", 4, node_crashes},
    {"Slurm marks a node down", 3, slurm_marks_node_down},
    {"a node is cut off", 4, node_is_cut_off},
    {"a one-way partition", 3, partition_is_one_way},
    {"messages are delayed", 3, messages_are_delayed},
    {"messages are lost", 3, messages_are_lost},
    {"the controller is down", 3, controller_is_down},
    {"the controller is slow", 3, controller_is_slow},
    {"the file system stalls", 3, file_system_stalls},
    {"a clock jumps", 2, clock_jumps},
    {"the job is suspended", 3, job_is_suspended},
    {"a checkpoint is damaged", 3, checkpoint_is_damaged},
    {"the job is preempted", 6, job_is_preempted},
    {"the job is requeued", 2, job_is_requeued},
    {"time is up", 4, time_is_up},
    {"run stop and resume", 3, run_is_stopped_and_resumed},
    {"another point of the job is stopped", 3, other_point_is_stopped},
    {"run cancel", 1, run_is_cancelled},
    {"scancel", 1, job_is_cancelled},
});

}  // namespace

std::span<const FaultKind> fault_kinds() { return kKinds; }

}  // namespace run::simulator
