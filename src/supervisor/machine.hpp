#pragma once

#include <variant>

#include "plan/timing.hpp"
#include "supervisor/events.hpp"
#include "supervisor/stop_monitor.hpp"

// The supervisor as a state machine. It takes a run through the attempts of one allocation, until the run
// ends or goes back to the queue.
//
//   machine.cpp      starting an attempt, and its queries
//   monitoring.cpp   stopping an attempt, and noticing that its job step has ended
//   deciding.cpp     recording how it ended, and doing what the policy says
namespace run::supervisor {

struct Settings {
  store::RunFolder folder;  // only used in messages
  std::string label;
  std::string host;
  StopMonitor::Settings stop;
  Rules rules;
  plan::Timing timing;
  bool must_allow_requeue = false;    // once the program proves to be resumable
  std::optional<Fault> set_up_fault;  // if set, no attempt can be made in this allocation
  Strings first_nodes;                // for the first job step; empty if Slurm may choose
  bool has_evaluations = false;       // it has [evaluate], or is itself an evaluation
};

class Machine {
 public:
  using Event = std::variant<Tick, Signalled, AttemptClaimed, Answer, FromCoordinator, CoordinatorClosed,
                             JobStepExited, GraceTimeFound, LeaveFinished>;
  using Effect =
      std::variant<StartJobStep, SignalJobStep, ToCoordinator, Note, Query, ClaimAttempt, Record,
                   RememberNodes, SignalWorkers, AbandonQuery, SetComment, AskGraceTime, KillLeftovers,
                   TidyNodes, SubmitEvaluations, FinishEvaluations, Requeue, EndRun>;

  explicit Machine(Settings settings) : settings_(std::move(settings)), stop_(settings_.stop) {
    std::get<Starting>(phase_).plan.nodes = settings_.first_nodes;
  }

  std::vector<Effect> handle(Time now, const Event& event);
  Time next_wake() const;

  // The status to exit with, once it is done.
  std::optional<int> exit_status() const;

 private:
  struct Starting {
    Decision plan;
  };
  struct Monitoring {
    Time next_query{};
  };
  struct EndingJobStep {};  // waits for a job step that cannot be used again to exit
  struct Deciding {};
  struct BackingOff {
    Time until{};
  };
  struct Leaving {
    int status = 0;
  };
  struct Done {
    int status = 0;
  };

  // The srun process, or the local worker. After a node is lost, srun may not return for minutes. So an
  // attempt ends when the coordinator says so, and srun is then killed.
  struct JobStep {
    std::string coordinator;       // its host, once it has connected
    std::optional<Time> heard_at;  // while it is connected
    Time arrival_deadline = kNever;
    Time deadline = kNever;  // when to send it SIGTERM, or SIGKILL if it has had SIGTERM
    bool was_abandoned = false;
    std::optional<Exit> exit;
    Strings allocated_nodes;  // the job's nodes when the job step began

    // What the coordinator has said of the current attempt.
    std::optional<protocol::Ended> ended;
    std::optional<Fault> fault;

    bool is_idle() const { return heard_at && !exit && ended && ended->can_restart; }
    // The workers may outlive an srun that was killed, so the coordinator must be gone or done too.
    bool is_over() const { return exit && (!heard_at || ended); }
  };

  struct Attempt {
    int number = 0;
    bool is_in_place = false;  // it reuses the job step of the previous attempt
    Time began_at{};
    Time alive_at{};
    std::optional<int64_t> end_time;  // of the job, as it was last recorded
    std::string stop_cause;           // as it was last recorded
    std::optional<protocol::Message> stop_order;
    bool has_signalled_workers = false;
    bool has_checked_nodes = false;
    bool has_announced_restart = false;
    bool has_backed_off = false;
    size_t nodes = 0;
    Strings left_out;                        // of the allocation's nodes
    std::optional<protocol::MoveFrom> move;  // the last that was asked about
    Time next_move_check{};
    bool has_kept_node = false;
    int waits_for_takeover = 0;
    int failed_decisions = 0;  // tries that failed, as when the controller did not answer
    store::Attempt known;      // a copy in memory, in case its events could not be written
  };

  template <typename... Phases>
  bool is() const {
    return (std::holds_alternative<Phases>(phase_) || ...);
  }
  const store::Allocation& allocation() const { return settings_.stop.allocation; }
  const std::optional<slurm::JobState>& job() const { return stop_.evidence().job; }
  double wall_time() const;
  void emit(Effect effect) { effects_.push_back(std::move(effect)); }
  void record(store::Event event) { emit(Record{std::move(event)}); }

  void on(const Tick& tick);
  void on(const Signalled& event);
  void on(const AttemptClaimed& event);
  void on(const Answer& answer);
  void ask(Query query);
  void poll();
  void note_failures(const Answer& answer);
  void on_signal();
  void on_resumable();
  void wake_for_stop();

  // monitoring.cpp
  void on(const FromCoordinator& event);
  void on(const CoordinatorClosed& event);
  void on(const JobStepExited& event);
  void note_save(Duration time);
  void on(const GraceTimeFound& event);
  void warn_if_grace_is_short();
  void consider_move(const protocol::MoveFrom& node);
  void finish_move(const Answer& answer);
  void keep_node(const std::string& host, const std::string& reason);
  void show_stall(const std::string& dir);
  void on_ended(const protocol::Ended& ended);
  void monitor(const Answer& answer);
  void order_stop(bool at_once);
  void stop_without_coordinator(const Answer& answer);
  void requeue_early(const Answer& answer);
  void lose_coordinator(const std::string& reason, bool was_silent);
  void release_workers(bool keep_local);
  void abandon_after(Duration wait);
  void on_job_step_deadline();

  // deciding.cpp
  void on(const LeaveFinished& event);
  Exit workers_exit() const;
  void begin_deciding();
  void decide_next(Answer answer);
  bool is_still_ours(const Answer& answer) const;
  void step_aside(const Answer& answer);
  void check_nodes(const Answer& answer, store::Attempt& attempt);
  void record_end(Answer& answer);
  Decision apply_policy(Answer& answer);
  void restart(const Decision& decision, Answer answer);
  void tidy_nodes(const Strings& lost);
  void leave(const Decision& decision);
  void decide_again_later();

  Settings settings_;
  StopMonitor stop_;
  std::variant<Starting, Monitoring, EndingJobStep, Deciding, BackingOff, Leaving, Done> phase_;
  JobStep step_;
  Attempt attempt_;

  std::optional<Time> asked_at_;  // while a query is under way
  Time abandon_query_at_ = kNever;
  std::optional<Query> next_query_;  // sent after the query under way, whose answer it replaces
  bool is_controller_silent_ = false;
  bool has_warned_of_requeue_ = false;
  int requeue_refusals_ = 0;
  int failed_queries_ = 0;                  // in a row
  std::optional<std::string> own_comment_;  // the job's, while it shows a stall
  bool has_unexplained_signal_ = false;     // a signal came while an attempt was being claimed

  bool has_asked_for_grace_time_ = false;
  std::optional<Duration> grace_time_;  // until a warning has said that it is too short

  bool is_first_attempt_ = true;
  bool is_resumable_ = false;
  bool must_overlap_ = false;
  bool has_kept_local_dirs_ = false;
  enum class EarlyRequeue : uint8_t { kNotTried, kUnderWay, kDone } early_requeue_ = EarlyRequeue::kNotTried;

  Time now_{};
  Time next_tick_{};
  std::pair<Time, double> wall_time_at_;
  std::vector<Effect> effects_;
};

// The outcome of an attempt whose workers exited in this way.
store::Outcome outcome_of(const Exit& workers, bool told_to_end);

}  // namespace run::supervisor
