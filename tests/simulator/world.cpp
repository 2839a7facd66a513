#include "world.hpp"

#include "program.hpp"
#include "slurm.hpp"
#include "supervisor/lost_nodes.hpp"

namespace run::simulator {
namespace {

Scenario draw_scenario(Scheduler& chance) {
  using enum ProgramKind;
  Scenario scenario;
  // Most runs are small, since a large one takes longer to simulate and seldom differs.
  scenario.nodes = chance.one_in(50) ? 1 + chance.below(64) : 1 + chance.below(5);
  scenario.spares = chance.pick(std::array{0, 0, 1, 2});
  scenario.tasks_per_node = scenario.nodes <= 3 && chance.one_in(4) ? 2 : 1;
  scenario.program =
      chance.pick(std::array{kClient, kClient, kClient, kClient, kMpi, kOwnFiles, kOwnFiles, kPlain});
  scenario.peers_notice_death = chance.one_in(2);
  scenario.may_requeue = scenario.program != kPlain && !chance.one_in(8);
  scenario.hides_nodes = chance.one_in(5);
  scenario.is_at_submit_limit = scenario.may_requeue && chance.one_in(5);
  scenario.checkpoint_steps = 3 + chance.below(10);
  if (scenario.uses_client() && chance.one_in(3))
    std::tie(scenario.checkpoint_steps, scenario.checkpoint_every) = std::pair(0, 15s);
  scenario.step_time = chance.between(1s, 3s);
  scenario.time_limit = scenario.program != kPlain && chance.one_in(4) ? 10min : 24h;
  scenario.timing = {.arrival = 60s, .heartbeat = 10s, .stop = 20s, .limits = {.hang = 40s, .start = 60s}};
  scenario.timing.limits.silence = 40s;  // also for a program that hangs before it has imported the client
  scenario.timing.storage = 1h;
  scenario.min_nodes = chance.one_in(4) ? 1 + chance.below(scenario.nodes) : scenario.nodes;
  scenario.has_min_time = scenario.program != kPlain && chance.one_in(6);
  if (scenario.uses_client() && chance.one_in(8)) scenario.pruned_at = 1 + chance.below(150);
  if (scenario.may_requeue && chance.one_in(5)) {
    if (!chance.one_in(4)) scenario.nodes = 1;
    std::tie(scenario.spares, scenario.min_nodes) = std::pair(0, scenario.nodes);
    scenario.side_by_side = scenario.nodes == 1 ? 1 + chance.below(4) : 1;
  }
  // The batch size rules some of the smaller sizes out.
  std::vector<size_t> sizes;
  for (int size = scenario.nodes; size >= scenario.min_nodes; --size) {
    if (size == scenario.nodes || size == scenario.min_nodes || !chance.one_in(3))
      sizes.push_back(static_cast<size_t>(size));
  }
  scenario.rules = {
      .max_restarts = 1000, .nodes = plan::NodeCounts(sizes), .is_point = scenario.pruned_at.has_value()};
  if (scenario.program != kPlain) scenario.rules.resumable = true;
  return scenario;
}

}  // namespace

World::World(uint64_t seed, bool is_tracing) : Scheduler(seed, is_tracing), scenario(draw_scenario(*this)) {
  constexpr int kIdleNodes = 8;
  for (int i = 0; i < scenario.nodes + scenario.spares + kIdleNodes; ++i)
    nodes.push_back({fmt::format("n{}", i)});
  if (scenario.is_shared()) {
    const int points = 2 + below(5);
    const int own = below(std::min(points, scenario.side_by_side + 1));
    for (int number = 0; number < points; ++number) {
      if (number != own) other_points[static_cast<size_t>(number)].work_left = between(10s, 3min);
    }
  }
  slurm = std::make_unique<Slurm>(*this);
  trace("{} nodes and {} spares, {} tasks on each, program kind {}, requeue {}", scenario.nodes,
        scenario.spares, scenario.tasks_per_node, static_cast<int>(scenario.program),
        scenario.may_requeue ? "allowed" : "forbidden");
  trace("at least {} nodes, {} other points with {} side by side, pruned at step {}", scenario.min_nodes,
        other_points.size(), scenario.side_by_side, scenario.pruned_at.value_or(-1));
}

World::~World() = default;

double World::wall_time(const Node& where) const {
  return static_cast<double>(Slurm::kEpoch) +
         std::chrono::duration<double>(now() + where.clock_error).count();
}

void World::record(const Node& writer, int attempt, RunFolder::File file, const store::Event& event) {
  if (is_tracing() && event.name != "progress" && event.name != "alive") {
    trace("attempt {}, {} records {} {}", attempt, writer.name, event.name,
          event.fields.contains("cause")
              ? event.fields.value("cause", "") + ": " + event.fields.value("detail", "")
              : to_line(event.fields));
  }
  folder.add(attempt, file, event, wall_time(writer));
  if (event.name != "decided" || file != RunFolder::kAttempt || attempt + 1 != folder.attempts()) return;
  check_blame();
  check_verdict(folder.history().attempts.back());
  if (training != nullptr && training->attempt() == attempt)
    training->check_cause(folder.history().attempts.back());
}

void World::check_blame() {
  const auto attempts = folder.history().attempts_since_resume();
  for (const std::string& name : supervisor::find_bad_nodes(attempts).left_out) {
    const Node& one = node(name);
    // A supervisor that was cut off blames the coordinator's node, unless another node has taken over in
    // time.
    const auto was_out_of_reach = [&](const store::Attempt& attempt) {
      return attempt.coordinator == name && attempt.node != name && node(attempt.node).has_had_fault &&
             !attempt.was_taken_over && has(attempt.lost, name);
    };
    if (!one.has_had_fault && one.failed_ranks < 2 && std::ranges::none_of(attempts, was_out_of_reach))
      throw Violation("the healthy node " + name + " is left out");
  }
}

void World::check_verdict(const store::Attempt& attempt) {
  const store::Verdict verdict = attempt.verdict.value_or(store::Verdict{});
  const bool was_pruned = attempt.fault && attempt.fault->cause == cause::kPruned;
  if (was_pruned && verdict.action != store::Action::kEnd) throw Violation("a pruned point goes on");
  if (verdict.state == store::State::kPruned && furthest_step < scenario.pruned_at.value_or(INT64_MAX))
    throw Violation("a point is pruned for no reason");
  const auto is_healthy = [&](const std::string& name) {
    return !node(name).has_had_fault && node(name).failed_ranks == 0;
  };
  const bool is_supervisor_healthy = !node(attempt.node).has_had_fault;
  const bool was_refused = attempt.fault && attempt.fault->cause == cause::kAllocation;
  if (verdict.action == store::Action::kRequeue && !attempt.stop && !was_refused && is_supervisor_healthy &&
      slurm->is_running() && !attempt.was_taken_over && slurm->job().restarts == attempt.life &&
      std::ranges::count_if(slurm->nodes, is_healthy) >= scenario.min_nodes)
    throw Violation("the run goes back to the queue, although it has enough healthy nodes: " +
                    verdict.reason);
}

void World::disturb() {
  busy_at = disturbed_at = now();
  if (training != nullptr) training->disturb();
}

}  // namespace run::simulator
