#include "slurm.hpp"

#include "base/error.hpp"
#include "drivers.hpp"
#include "layout/hostlist.hpp"
#include "shared_job.hpp"

namespace run::simulator {

void Slurm::submit(bool follows) {
  ++id_;
  final_state_ = "PENDING";
  job_ = {.name = "PENDING", .reason = "None", .may_requeue = world_.scenario.may_requeue};
  if (!follows) {
    world_.folder.add_launch(job_id(), /*follows=*/false);
    excluded.clear();
  }
}

void Slurm::submit_follow_up(const Strings& excluded_nodes, supervisor::Start start) {
  follow_up_start_ = start;
  follow_up_ = excluded_nodes;
  world_.folder.add_launch(std::to_string(id_ + 1), /*follows=*/true);
}

void Slurm::start_follow_up() {
  earlier_processes_ = living_processes();
  for (Process* process : earlier_processes_)
    world_.after(kill_at_ == kNever ? 0s : std::max(kill_at_ - world_.now(), 0ms),
                 [this, process] { send(*process, SIGKILL); });
  earlier_lost_nodes_.clear();
  for (const std::string& name : job_.name == "COMPLETING" ? nodes : Strings()) {
    if (!world_.node(name).is_reachable()) earlier_lost_nodes_.push_back(&world_.node(name));
  }
  excluded = *std::exchange(follow_up_, std::nullopt);
  submit(/*follows=*/true);
}

Strings Slurm::nodes_of_earlier_job() const {
  Strings names;
  for (const Process* process : earlier_processes_) {
    if (process->is_alive() && !process->node.is_marked_down) names.push_back(process->node.name);
  }
  for (const Node* node : earlier_lost_nodes_) {
    if (!node->is_reachable() && !node->is_marked_down) names.push_back(node->name);
  }
  return names;
}

slurm::JobState Slurm::state_of(const std::string& id) const {
  if (id == job_id()) return job_;
  const Strings held = id == std::to_string(id_ - 1) ? nodes_of_earlier_job() : Strings();
  return held.empty() ? slurm::JobState{} : slurm::JobState{.name = "COMPLETING", .nodes = join(held, ",")};
}

void Slurm::poll() {
  world_.after(2s, [this] { poll(); });
  for (Node& node : world_.nodes) {
    // After an outage of its own, the controller gives every node the whole time-out again.
    if (node.is_reachable() || outages > 0) node.answered_slurm_at = world_.now();
    if (world_.now() - node.answered_slurm_at > kSlurmdTimeout) mark_down(node);
  }
  if (outages > 0) return;
  for (Node* node : std::exchange(rebooted, {})) {
    mark_down(*node);
    node->is_marked_down = !node->is_reachable();
  }
  if (job_.name == "PENDING") return start();
  if (job_.name == "COMPLETING") {
    const bool need_not_wait =
        follow_up_ && follow_up_start_ == supervisor::Start::kAtOnce && final_state_ != "PENDING";
    return need_not_wait ? start_follow_up() : finish_ending();
  }
  if (!is_running()) return follow_up_ ? start_follow_up() : void();
  if (script_status_ && script->node.is_reachable()) {
    end(script_status_ == 0 ? "COMPLETED" : "FAILED");
    kill_at_ = world_.now();
  } else if (wall_time() >= job_.end_time && job_.preempt_time >= job_.start_time) {
    job_.may_requeue ? requeue(/*only_if_running=*/true) : end("PREEMPTED");
  } else if (wall_time() >= job_.end_time) {
    end("TIMEOUT", "TimeLimit");
  } else if (wall_time() + 90 >= job_.end_time && job_.preempt_time < job_.start_time &&
             !std::exchange(has_warned_, true)) {
    signal_tasks(SIGUSR1);
  }
}

void Slurm::start() {
  const int wanted = world_.scenario.nodes + world_.scenario.spares;
  const Strings held = nodes_of_earlier_job();
  Strings chosen;
  for (const Node& node : world_.nodes) {
    // A dead node that Slurm has not noticed may be chosen too, but the script would not start there.
    const bool will_do = !node.is_marked_down && !has(excluded, node.name) && !has(held, node.name) &&
                         (!chosen.empty() || node.is_reachable());
    if (will_do && std::ssize(chosen) < wanted) chosen.push_back(node.name);
  }
  const Scenario& scenario = world_.scenario;
  const int fewest = scenario.min_nodes < scenario.nodes ? scenario.min_nodes : wanted;
  if (std::ssize(chosen) < fewest) return;
  // Other jobs may hold some nodes, or leave only a short gap. A requeued job keeps its shortened limit.
  if (world_.one_in(2))
    chosen.resize(static_cast<size_t>(int64_t{fewest} + world_.below(std::ssize(chosen) - fewest + 1)));
  const Duration limit =
      scenario.has_min_time && world_.one_in(2) ? 6min : job_.time_limit.value_or(scenario.time_limit);
  if (world_.is_cancelled) throw Violation("a cancelled run has got a new allocation");
  nodes = chosen;
  for (Node& node : world_.nodes)
    std::tie(node.has_had_fault, node.failed_ranks) = std::pair(node.active_faults > 0, 0);
  job_ = {"RUNNING",         "None",          job_.restarts,
          job_.may_requeue,  wall_time(),     wall_time() + limit / 1s,
          job_.preempt_time, join(nodes, ",")};
  job_.time_limit = limit;
  std::tie(script_status_, has_warned_, kill_at_, world_.busy_at) =
      std::tuple(std::nullopt, false, kNever, world_.now());
  tasks.clear();
  all_processes.clear();
  world_.trace("job {} starts on {}, after {} requeues", id_, job_.nodes, job_.restarts);
  const store::Allocation allocation{job_id(), "", true, job_.restarts, nodes.front()};
  supervisor = scenario.is_shared() ? nullptr : &world_.make<Supervisor>(world_, allocation);
  script = supervisor;
  if (script == nullptr) script = &world_.make<SharedScript>(world_, allocation);
}

bool Slurm::has_lost_script() const {
  return !script->is_alive() && (supervisor == nullptr || !supervisor->has_living_backup());
}

void Slurm::end(const std::string& state, const std::string& reason) {
  world_.trace("job {} is ending as {}", id_, state);
  world_.has_met_known_limit |= state != "PENDING" && !script_status_ && has_lost_script();
  std::tie(job_.name, job_.reason, job_.end_time, final_state_) =
      std::tuple("COMPLETING", reason, wall_time(), state);
  kill_at_ = world_.now() + kKillWait;
  send(*script, SIGTERM);
  signal_tasks(SIGTERM);
}

void Slurm::finish_ending() {
  if (world_.now() >= kill_at_) {
    kill_at_ = kNever;
    for (Process* process : living_processes()) send(*process, SIGKILL);
  }
  const auto holds_job = [&](const std::string& name) {
    return !world_.node(name).is_reachable() && !world_.node(name).is_marked_down;
  };
  const auto lives = [](const Process* process) { return !process->node.is_marked_down; };
  if (std::ranges::any_of(nodes, holds_job) || std::ranges::any_of(living_processes(), lives)) return;
  for (Process* process : living_processes()) send(*process, SIGKILL);
  // No one can requeue a job that Slurm ends for good while the supervisor is lost or cut off.
  const bool was_disturbed = world_.active_faults > 0 || world_.now() - world_.disturbed_at < 2 * kKillWait;
  world_.has_met_known_limit |=
      was_disturbed && has({"NODE_FAIL", "PREEMPTED", "TIMEOUT"}, final_state_) && !follow_up_;
  job_.name = final_state_;
  job_.nodes.clear();
}

void Slurm::requeue(bool only_if_running) {
  if (!job_.may_requeue || (!is_running() && (only_if_running || final_state_ == "PENDING")))
    throw Error("the job cannot be requeued");
  if (is_running()) end("PENDING");
  final_state_ = "PENDING";
  if (job_.name != "COMPLETING") job_.name = "PENDING";
  ++job_.restarts;
}

bool Slurm::cancel() {
  if (is_running()) {
    end("CANCELLED");
    return true;
  }
  if (job_.name == "PENDING")
    job_.name = "CANCELLED";
  else if (job_.name != "COMPLETING" || final_state_ != "PENDING")
    return false;
  final_state_ = "CANCELLED";
  return true;
}

void Slurm::preempt(Duration grace) {
  job_.preempt_time = wall_time();
  job_.end_time = wall_time() + grace / 1s;
  if (grace > 0s) return signal_tasks(SIGTERM);
  job_.may_requeue ? requeue(/*only_if_running=*/true) : end("PREEMPTED");
}

void Slurm::mark_down(Node& node) {
  if (std::exchange(node.is_marked_down, true)) return;
  world_.trace("Slurm marks {} as down", node.name);
  if (!is_running() || !has(nodes, node.name)) return;
  world_.disturb();
  if (world_.scenario.dispensable_nodes() == 0 || nodes.size() == 1)
    return job_.may_requeue ? requeue(/*only_if_running=*/true) : end("NODE_FAIL", "NodeDown");
  // Under --no-kill, the job goes on without the node, even if its script ran there.
  std::erase(nodes, node.name);
  job_.nodes = join(nodes, ",");
  for (Process* process : living_processes()) {
    process->on_node_failure(node);
    if (&process->node == &node) send(*process, SIGKILL);
  }
}

void Slurm::on_script_exit(int status) {
  if (script->node.is_up && has(nodes, script->node.name)) script_status_ = status;
}

void Slurm::send(Process& process, int signal) {
  if (!process.is_alive()) return;
  if (!process.node.is_reachable())
    return world_.after(1s, [this, &process, signal] { send(process, signal); });
  world_.after(world_.between(1ms, 100ms), [&process, signal] {
    signal == SIGKILL ? process.kill() : process.after(0ms, [&process, signal] { process.signal(signal); });
  });
}

void Slurm::signal_tasks(int signal) {
  for (Process* task : tasks) send(*task, signal);
}

std::vector<Process*> Slurm::living_processes() const {
  std::vector<Process*> living = all_processes;
  std::erase_if(living, [](const Process* process) { return !process->is_alive(); });
  return living;
}

Slurm& SimulatedAccess::call() {
  Slurm& slurm = *world_.slurm;
  const bool answers = slurm.answers(node_);
  thread_.take_time(answers ? slurm.slowness + 5ms : 15s);  // Slurm's commands give up by themselves
  if (!answers) throw Error("the controller does not answer");
  return slurm;
}

slurm::Placement SimulatedAccess::placement() {
  return {world_.scenario.nodes + world_.scenario.spares, "", join(call().excluded, ","),
          world_.scenario.hides_nodes ? Strings() : Strings{fmt::format("n[0-{}]", world_.nodes.size() - 1)}};
}

bool SimulatedAccess::can_run_without(const Strings& nodes) {
  call();
  return std::ssize(world_.nodes) - std::ssize(nodes) >= world_.scenario.nodes + world_.scenario.spares;
}

void SimulatedAccess::let_user_cancel(Slurm& slurm) {
  if (std::exchange(slurm.cancels_before_next_requeue, false) && !slurm.would_hide_cancel() &&
      slurm.cancel()) {
    world_.trace("the user's scancel comes right before the requeue");
    world_.is_cancelled = true;
  }
}

void SimulatedAccess::requeue(bool only_if_running) {
  if (is_killed_before_requeue) throw Killed();
  Slurm& slurm = call();
  if (!is_own_job()) throw Error("there is no such job");
  if (allocation.is_shared) throw Violation("a point requeues the job that it shares");
  if (has_less_time(slurm.job()) && !world_.scenario.is_at_submit_limit)
    throw Violation("a job with a shortened time limit is requeued, and so never gets its whole time again");
  check_no_other_point_is_hit(world_);
  let_user_cancel(slurm);
  slurm.requeue(only_if_running);
}

void SimulatedAccess::update(const std::string& setting) {
  Slurm& slurm = call();
  if (is_own_job()) slurm.excluded = layout::expand_hosts(split(setting, '=').back());
}

void SimulatedAccess::cancel(const slurm::Job& which) {
  Slurm& slurm = call();
  if (allocation.is_shared) throw Violation("a point cancels the job that it shares");
  if (which.id == slurm.job_id())
    slurm.cancel();
  else if (std::stoi(which.id) > std::stoi(slurm.job_id()))
    slurm.cancel_follow_up();
}

supervisor::FollowUp SimulatedAccess::submit_follow_up(const Strings& excluded_nodes,
                                                       supervisor::Start start) {
  if (is_killed_before_requeue) throw Killed();
  Slurm& slurm = call();
  if (!is_own_job()) return {};
  if (world_.scenario.is_at_submit_limit) return {.refusal = "QOSMaxSubmitJobPerUserLimit"};
  if (start == supervisor::Start::kAtOnce) let_user_cancel(slurm);
  slurm.submit_follow_up(excluded_nodes, start);
  return {slurm::Job{std::to_string(std::stoi(slurm.job_id()) + 1)}};
}

store::CheckpointProgress SimulatedAccess::progress(const store::History& /*history*/) {
  const auto& all = world_.folder.checkpoints;
  return {all.empty() ? std::nullopt : std::optional(all.back().step)};
}

bool SimulatedAccess::claim_attempt(const store::History& history,
                                    const store::CheckpointProgress& progress) {
  std::tie(attempt_, file_) = std::pair(history.next_attempt(), RunFolder::kAttempt);
  return world_.folder.claim({.number = attempt_,
                              .launch = history.launch_number(),
                              .time = wall_time(),
                              .job_id = allocation.job_id,
                              .batch = true,
                              .supervised = true,
                              .life = allocation.life,
                              .node = allocation.node,
                              .progress = progress});
}

bool SimulatedAccess::claim_takeover(int attempt, const Fault& fault) {
  if (world_.folder.has_file(attempt, RunFolder::kRescue)) return false;
  reopen_takeover(attempt);
  record({"found_dead", fault});
  return true;
}

void SimulatedAccess::end_run(const store::Verdict& verdict) { record(store::event::decided(verdict)); }

}  // namespace run::simulator
