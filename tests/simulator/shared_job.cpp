#include "shared_job.hpp"

#include "base/back_off.hpp"
#include "drivers.hpp"

namespace run::simulator {
namespace {

class OtherSupervisor final : public Process {
 public:
  OtherSupervisor(World& world, SharedScript& script, size_t point, const store::Allocation& allocation)
      : Process(world, script.node),
        world_(world),
        script_(script),
        number_(point),
        point_(world.other_points.at(point)) {
    point_.process = this;
    point_.history.attempts.push_back({.number = point_.history.next_attempt(),
                                       .job_id = allocation.job_id,
                                       .batch = true,
                                       .supervised = true,
                                       .life = allocation.life,
                                       .uses_client = true});
    work();
  }

  void signal(int /*number*/) override {
    if (std::exchange(is_stopping_, true)) return;
    const store::Verdict verdict = point_.history.requests.empty()
                                       ? store::Verdict{store::Action::kRequeue, store::State::kPending}
                                       : store::Verdict{store::Action::kEnd, store::State::kStopped};
    after(world_.between(0s, 5s), [this, verdict] { end(verdict); });
  }

 private:
  void work() {
    after(10s, [this] {
      if (is_stopping_) return;
      world_.busy_at = world_.now();
      point_.work_left -= 10s;
      if (point_.work_left > 0s) return work();
      end({store::Action::kEnd,
           world_.pick(std::array{store::State::kCompleted, store::State::kPruned, store::State::kFailed})});
    });
  }

  void end(const store::Verdict& verdict) {
    point_.history.attempts.back().verdict = verdict;
    exit(0);
  }

  void on_exit(int /*status*/) override { script_.on_point_exit(number_); }

  World& world_;
  SharedScript& script_;
  size_t number_;
  OtherPoint& point_;
  bool is_stopping_ = false;
};

}  // namespace

SharedScript::SharedScript(World& world, const store::Allocation& allocation)
    : Process(world, world.node(allocation.node)),
      world_(world),
      thread_(world, *this),
      access_(world, node, thread_, allocation),
      job_(access_, *this, world.other_points.size() + 1, static_cast<size_t>(world.scenario.side_by_side),
           world.scenario.rules) {
  access_.has_own_events = false;
  world.slurm->all_processes.push_back(this);
  advance();
}

void SharedScript::signal(int number) {
  job_.on_signal(number);
  advance();
}

void SharedScript::on_point_exit(size_t point) {
  after(1ms, [this, point] {
    running_.erase(point);
    job_.on_exit(point);
    advance();
  });
}

void SharedScript::advance(int failures) {
  thread_.post([this, failures]() -> Action {
    try {
      if (const auto status = job_.advance()) return [this, status] { exit(*status); };
    } catch (const Error&) {
      after(back_off(failures + 1, 30s), [this, failures] { advance(failures + 1); });
    }
    return nullptr;
  });
}

std::optional<store::History> SharedScript::history_of(size_t point) {
  if (access_.allocation.job_id != world_.folder.history().launches.back().job_id) return std::nullopt;
  return point == world_.own_point() ? world_.folder.history() : world_.other_points.at(point).history;
}

bool SharedScript::start(size_t point, size_t /*slot*/) {
  if (std::ssize(running_) >= world_.scenario.side_by_side)
    throw Violation("too many points run side by side");
  if (running_.contains(point)) throw Violation("a point is started twice");
  Slurm& slurm = *world_.slurm;
  if (slurm.script != this) return false;
  world_.trace("the shared job starts point {}", point);
  store::Allocation allocation = access_.allocation;
  allocation.is_shared = true;
  if (point == world_.own_point()) {
    slurm.supervisor = &world_.make<Supervisor>(world_, allocation);
    slurm.supervisor->after_exit = [this, point] { on_point_exit(point); };
    running_[point] = slurm.supervisor;
    return true;
  }
  Process* other = running_[point] = &world_.make<OtherSupervisor>(world_, *this, point, allocation);
  slurm.tasks.push_back(other);
  slurm.all_processes.push_back(other);
  return true;
}

void SharedScript::signal(size_t point, int number) {
  Process* process = running_.at(point);
  process->after(1ms, [process, number] { process->signal(number); });
}

void SharedScript::on_exit(int status) {
  world_.trace("the shared job's script exits with {}", status);
  for (const auto& [point, process] : running_) process->kill();
  if (world_.slurm->script == this) world_.slurm->on_script_exit(status);
}

void check_no_other_point_is_hit(World& world) {
  if (!world.slurm->is_running()) return;
  for (const auto& [number, point] : world.other_points) {
    if (point.is_running() && &point.process->node == &world.slurm->script->node)
      throw Violation(fmt::format("the job is ended while point {} is at work in it", number));
  }
}

}  // namespace run::simulator
