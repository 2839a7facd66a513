#pragma once

#include <map>
#include <memory>

#include "network.hpp"
#include "plan/timing.hpp"
#include "run_folder.hpp"
#include "supervisor/policy.hpp"

// One run on one simulated cluster. The three state machines, the policy, requeueing and failover are the
// real code. Slurm, the network, the file system and the user's program are models.
namespace run::simulator {

class Slurm;
class Training;

enum class ProgramKind : uint8_t {
  kClient,
  kMpi,       // it uses the client, but can start only once in a job step
  kOwnFiles,  // recovery.checkpoint_glob
  kPlain,     // it cannot resume
};

struct Scenario {
  int nodes = 1;
  int spares = 0;
  int min_nodes = 1;
  bool has_min_time = false;
  int side_by_side = 0;              // above 0 if other points share the job
  std::optional<int64_t> pruned_at;  // the step from which early stopping rules against it
  int tasks_per_node = 1;
  ProgramKind program = ProgramKind::kClient;
  bool peers_notice_death = true;  // as with Gloo; with NCCL they wait
  bool may_requeue = true;
  bool hides_nodes = false;         // PrivateData=nodes
  bool is_at_submit_limit = false;  // so Slurm refuses a follow-up job
  int64_t checkpoint_steps = 0;
  std::optional<Duration> checkpoint_every;
  Duration step_time{};
  Duration time_limit{};
  plan::Timing timing;
  supervisor::Rules rules;

  bool uses_client() const { return program == ProgramKind::kClient || program == ProgramKind::kMpi; }
  bool is_shared() const { return side_by_side > 0; }
  // How many of its nodes the job can do without.
  int dispensable_nodes() const { return nodes + spares - min_nodes; }
};

// What lasts from one allocation to the next of a point that shares the job.
struct OtherPoint {
  store::History history;
  Duration work_left{};
  Process* process = nullptr;

  bool is_running() const { return process != nullptr && process->is_alive(); }
};

class World : public Scheduler {
 public:
  World(uint64_t seed, bool is_tracing);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  // All of these live as long as the world, so that a pointer to one never dangles.
  template <typename T, typename... Args>
  T& make(Args&&... args) {
    auto object = std::make_shared<T>(std::forward<Args>(args)...);
    objects_.push_back(object);
    if constexpr (std::is_base_of_v<Process, T>) processes.push_back(object.get());
    if constexpr (std::is_same_v<Connection, T>) connections.push_back(object.get());
    return *object;
  }

  Node& node(const std::string& name) { return nodes.at(static_cast<size_t>(std::stoi(name.substr(1)))); }
  double wall_time(const Node& where) const;
  void record(const Node& writer, int attempt, RunFolder::File file, const store::Event& event);

  bool has_ended_as(store::State state) {
    const auto& attempts = folder.history().attempts;
    return !attempts.empty() && attempts.back().final_state() == state;
  }
  bool has_completed() { return has_ended_as(store::State::kCompleted); }
  bool has_succeeded() { return has_completed() || has_ended_as(store::State::kPruned); }

  // The run's number among the points of a shared job.
  size_t own_point() const {
    size_t number = 0;
    while (other_points.contains(number)) ++number;
    return number;
  }

  // Any fault but a warned stop may cost steps.
  void disturb();

  Scenario scenario;
  std::deque<Node> nodes;
  RunFolder folder;
  std::map<size_t, OtherPoint> other_points;
  std::vector<Process*> processes;
  std::vector<Connection*> connections;
  std::unique_ptr<Slurm> slurm;
  Training* training = nullptr;  // of the newest attempt that has started a rank

  int64_t last_step = INT64_MAX;  // the program ends only once the faults have ceased
  int64_t furthest_step = 0;
  bool has_reached_last_step = false;
  int active_faults = 0;
  Time busy_at{};  // when the last training step was made, or the last fault ended
  Time disturbed_at = -1h;
  Time lost_connection_at = -1h;
  bool is_cancelled = false;
  bool is_being_stopped = false;     // by the user, who resumes the run once it has ended
  bool has_met_known_limit = false;  // of those in docs/recovery.md, so the run need not complete

 private:
  void check_blame();
  void check_verdict(const store::Attempt& attempt);

  std::vector<std::shared_ptr<void>> objects_;
};

// A thread of a process that may block. Its tasks are done in order, and none while the file system is
// stalled.
class Thread {
 public:
  Thread(World& world, Process& process) : world_(world), process_(process) {}

  // The task returns what to do with its result, which happens once the task's time has passed.
  void post(std::function<Action()> task) {
    tasks_.push_back(std::move(task));
    if (tasks_.size() == 1) start_next();
  }
  void take_time(Duration time) { taken_ += time; }
  void take_no_time() { taken_ = 1ms; }
  bool is_idle() const { return tasks_.empty(); }
  // Whether its task is waiting for the file system.
  bool is_blocked() const { return !tasks_.empty() && !is_under_way_; }
  // Ends the task that is under way now.
  void interrupt() {
    process_.after(1ms, [this, number = started_] { finish(number); });
  }

 private:
  void start_next() {
    process_.once([this] { return world_.folder.stalls == 0; },
                  [this] {
                    taken_ = 1ms;
                    is_under_way_ = true;
                    then_ = tasks_.front()();
                    process_.after(taken_, [this, number = ++started_] { finish(number); });
                  });
  }

  void finish(int64_t number) {
    if (number != started_ || !std::exchange(is_under_way_, false)) return;
    const Action then = std::exchange(then_, nullptr);
    tasks_.pop_front();
    if (!tasks_.empty()) start_next();
    if (then) then();
  }

  World& world_;
  Process& process_;
  std::deque<std::function<Action()>> tasks_;
  Duration taken_{};
  Action then_;
  int64_t started_ = 0;
  bool is_under_way_ = false;
};

// What base/machine_runner.hpp does, in simulated time.
template <typename Machine>
class Runner {
 public:
  using Perform = std::function<void(const typename Machine::Effect&)>;

  Runner(World& world, Process& process, Machine initial, Perform perform, Action after_event = nullptr)
      : machine(std::move(initial)),
        world_(world),
        process_(process),
        perform_(std::move(perform)),
        after_event_(std::move(after_event)),
        started_at_(world.now()) {
    set_timer();
  }

  void dispatch(const typename Machine::Event& event) {
    tick_if_due();
    handle(event);
    set_timer();
  }

  Machine machine;

 private:
  void tick_if_due() {
    if (const auto tick = clock_.advance(world_.now() - started_at_, machine.next_wake())) handle(*tick);
  }

  void handle(const typename Machine::Event& event) {
    for (const auto& effect : machine.handle(clock_.now(), event)) perform_(effect);
    if (after_event_) after_event_();
  }

  void set_timer() {
    if (machine.next_wake() == kNever) return;
    const Time due = world_.now() + std::max(Duration::zero(), machine.next_wake() - clock_.now());
    if (due >= timer_due_) return;
    timer_due_ = due;
    process_.after(due - world_.now(), [this, due] {
      if (due != timer_due_) return;
      timer_due_ = kNever;
      tick_if_due();
      set_timer();
    });
  }

  World& world_;
  Process& process_;
  Perform perform_;
  Action after_event_;
  Time started_at_;
  AwakeClock clock_;
  Time timer_due_ = kNever;
};

}  // namespace run::simulator
