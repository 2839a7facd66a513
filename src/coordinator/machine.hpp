#pragma once

#include <set>
#include <variant>

#include "coordinator/events.hpp"
#include "coordinator/hash_shares.hpp"
#include "coordinator/pending_saves.hpp"
#include "coordinator/progress_log.hpp"
#include "coordinator/step_barrier.hpp"
#include "coordinator/usage_log.hpp"
#include "coordinator/watchdog.hpp"
#include "diagnose/slow_ranks.hpp"

// The coordinator as a state machine. In each attempt of a job step it starts the ranks together, makes them
// checkpoint and stop together, ends all of them if one fails or hangs, and records why.
//
//   machine.cpp       gathering workers, running and stopping
//   check_nodes.cpp   whether the ranks may start, and which node has a faulty GPU
//   checkpoints.cpp   committing saves, choosing when to save, and having the workers read the files
//   storage.cpp       waiting for a stalled file system
//   samples.cpp       the ranks' use of their nodes, and their breakpoints
//   gpu_faults.cpp    faults that a GPU's driver reports
//   slow_ranks.cpp    which rank the others wait for, and whether to move it
//   find_cause.cpp    which failure came first, and which rank hangs
//   lost_worker.cpp   which node is to blame for a worker that is lost
//   ending.cpp        aborting, closing, and waiting for the next attempt
namespace run::coordinator {

enum class OnSlowRank : uint8_t { kWarn, kReplace, kIgnore };

struct Settings {
  layout::Layout job_step;
  std::string host;
  plan::Timing timing;
  std::optional<Duration> checkpoint_every;  // the time between timed checkpoints
  std::optional<bool> resumable;             // if unset, a program is resumable if it uses the client
  bool fails_on_nan = false;
  bool is_supervised = false;
  bool can_change_nodes = false;  // a failed attempt can be followed by one on other nodes
  std::string run_dir;
  int ranks_per_worker = 1;
  bool is_monitored = false;  // the workers measure their ranks
  OnSlowRank on_slow_rank = OnSlowRank::kWarn;

  int ranks() const { return job_step.world_size * ranks_per_worker; }
};

class Machine {
 public:
  using Event = std::variant<Tick, FromWorker, WorkerClosed, WrongKey, FromSupervisor, SupervisorClosed,
                             Logged, Followed, Prepared, LatestFound, CommitDone, HashesNeeded, Pruned,
                             SaveHasGrown, DiskWorkHasMoved, Failed, AttemptClosed>;
  using Effect =
      std::variant<Send, Broadcast, Disconnect, StopListening, ToSupervisor, Note, OpenAttempt, Record,
                   RecordUsage, ForgetNode, WriteMetrics, CompareWithSiblings, PrepareAttempt, FindLatest,
                   Commit, GiveHashes, MeasureSaves, MeasureDiskWork, NoteFailure, CloseAttempt>;

  // The first attempt opens with the first event.
  Machine(Settings settings, int attempt);

  std::vector<Effect> handle(Time now, const Event& event);
  Time next_wake() const { return std::min({next_tick_, next_loss_, deadline_, attempt_.barrier.due()}); }

  int attempt() const { return attempt_.number; }
  bool has_lost_supervisor() const { return has_lost_supervisor_; }
  int ranks() const { return settings_.ranks(); }
  std::vector<protocol::TopRow> top_rows() const;
  // Returns the worker of a running rank, or all workers that have ranks.
  std::vector<ConnectionId> workers_of(std::optional<int> rank) const;

 private:
  // The phases, in their order. `deadline_` is the time-out of the current one.
  struct GatheringWorkers {};
  struct CheckingNodes {
    int ready = 0;
    std::map<std::string, std::string> gpu_errors;  // by host
    bool has_failed_before = false;                 // the GPU check failed in the last attempt too
    bool is_warm = false;
    std::string why_cold;  // of the first worker that gave a reason
  };
  struct Running {};
  struct Stopping {};
  // A rank has failed only because another one had, and the first failure may yet be reported.
  struct WaitingForCause {
    Fault secondary;
    Time since{};
    int failed_ranks = 0;
  };
  struct DumpingStacks {
    std::variant<std::string, Fault> reason;  // what is overdue, or a secondary failure
    std::set<ConnectionId> awaited;
    std::vector<protocol::RankReport> reports;
  };
  struct Aborting {
    bool is_killing = false;
  };
  // Only some workers got a signal, which may still be on its way to the others.
  struct WaitingForSignals {};
  struct Closing {};
  // The attempt is over, and the supervisor says whether another follows in this job step.
  struct Idle {
    int status = 0;
    bool can_restart = false;
  };
  struct Done {};
  using Phase = std::variant<GatheringWorkers, CheckingNodes, Running, Stopping, WaitingForCause,
                             DumpingStacks, Aborting, WaitingForSignals, Closing, Idle, Done>;

  struct Storage {
    Time next_check{};
    bool awaits_own_work = false;  // no DiskWorkHasMoved has come since the last tick
    Duration stalled_for{};
    Duration of_one_node{};                   // for how long only one node has been stalled
    std::optional<std::string> reported_dir;  // while a stall lasts that was long enough to report
    std::optional<Fault> last_stall;          // the latest that was reported
    Time last_stall_ended_at{};
    bool has_given_up = false;
  };

  struct Slowness {
    Time asked_at{};
    bool is_asking = false;
    std::vector<protocol::RankArrivals> arrivals;  // of the round that is open
    std::map<int, std::string> hosts;              // by rank
    diagnose::SlowRanks ranks;
    std::set<int> named;  // the slow ranks, as they were last recorded
  };

  struct Attempt {
    int number = 0;
    StepBarrier barrier;
    Watchdog watchdog;
    PendingSaves saves;
    ProgressLog progress;
    std::optional<Time> started_at;  // when the ranks were started
    protocol::Heartbeat seen;        // the progress so far, including that of lost workers
    Time stepped_at{};
    std::optional<checkpoint::AutoInterval> auto_interval;
    Followed followed;
    Storage storage;
    bool is_preparing = false;  // the coordinator is reading the run folder
    int disk_calls = 0;         // file operations under way that ranks are waiting for
    bool has_asked_for_latest = false;
    std::optional<protocol::Latest> latest;
    bool has_warned_of_nan = false;
    bool stops_early = false;

    std::vector<Fault> earlier_faults;  // the failures of the attempts before it
    UsageLog usage;
    Slowness slowness;
    std::optional<Fault> gpu_fault;
    std::map<int, std::string> breakpoints;  // the place of each rank that waits at one
    std::map<int, std::string> recorded_breakpoints;
    Time next_breakpoint_record{};
    bool has_told_of_breakpoint = false;

    bool is_told_to_stop = false;
    std::optional<Fault> partial_signal;  // set while only some of the workers have got a signal
    bool was_cut_short = false;
    bool was_aborted = false;
    bool has_failed = false;
    std::set<std::string> lost_hosts;
  };

  template <typename... Phases>
  bool is() const {
    return (std::holds_alternative<Phases>(phase_) || ...);
  }
  bool is_before_abort() const { return phase_.index() < Phase(Aborting{}).index(); }
  void enter(Phase phase, std::optional<Duration> timeout = std::nullopt);
  void emit(Effect effect) { effects_.push_back(std::move(effect)); }
  void record(store::Event event) { emit(Record{std::move(event)}); }
  void tell_supervisor(protocol::Message message);

  void on(const Tick& tick);
  void on(const FromWorker& event);
  void on(const WrongKey& /*event*/) { saw_other_key_ = true; }
  void on(const FromSupervisor& event);
  void on(const SupervisorClosed& event);
  void on(const Logged& event);
  void compare_with_siblings(const Json& line);
  void on(const Pruned& event);
  void on(const Followed& event);
  void on(const SaveHasGrown& /*event*/) { attempt_.watchdog.reset_timers(); }
  void on(const Failed& event) { fail(event.fault); }
  void on_deadline();

  void on(Member& member, const protocol::Heartbeat& heartbeat);
  void on(Member& member, const protocol::Metrics& metrics);
  void on(Member& member, const protocol::LastStep& last);
  void on(Member& member, const protocol::Stop& stop);
  void on(Member& member, const protocol::Abort& abort);
  template <typename Other>
  void on(Member& /*member*/, const Other& /*not_for_a_coordinator*/) {}

  Attempt new_attempt(int number) const;
  void open_attempt();
  void admit(ConnectionId id, const protocol::Arrive& arrival);
  void watch_ranks();
  void stop(const std::string& reason, const char* cause = cause::kInterrupted) {
    stop(Fault{.cause = cause, .host = settings_.host, .detail = reason});
  }
  void stop(Fault reason);
  bool can_move() const {
    return settings_.can_change_nodes && settings_.resumable.value_or(attempt_.seen.client);
  }
  void note_progress(bool is_last = false);
  protocol::Heartbeat sum_of_heartbeats() const;
  bool is_saving() const { return attempt_.disk_calls > 0 || sum_of_heartbeats().saving; }
  protocol::Heartbeat with_followed_steps(protocol::Heartbeat heartbeat) const;

  // check_nodes.cpp
  void prepare();
  void on(const Prepared& event);
  void on(Member& member, const protocol::Ready& ready);
  bool may_start_despite(const CheckingNodes& checks);
  void start_ranks(const CheckingNodes& checks);

  // checkpoints.cpp
  void on(Member& member, const protocol::AskLatest& question);
  void on(const LatestFound& event);
  void on(Member& member, const protocol::Saved& saved);
  void on(const CommitDone& event);
  void note_save_time(const checkpoint::SaveTime& time);
  void on(const HashesNeeded& event);
  void on(Member& member, const protocol::FileHashes& hashes);
  void give_hashes_if_complete();
  void advance_barrier();
  void on(Member& member, const protocol::Passed& passed);
  void take_barrier_answer(ConnectionId id, const protocol::Passed& passed);

  // storage.cpp
  void on(Member& /*member*/, const protocol::StillHashing& /*notice*/) { on(DiskWorkHasMoved{}); }
  void on(const DiskWorkHasMoved& /*event*/) { attempt_.storage.awaits_own_work = false; }
  std::optional<Duration> long_wait() const;
  using StalledHosts = std::map<std::string, std::string>;
  StalledHosts check_workers_storage();
  bool is_own_work_blocked();
  Fault describe_stall(const StalledHosts& stalled) const;
  void watch_storage();
  void report_stall(const Fault& stall, const std::string& dir);
  void end_stall();
  Fault blame_storage_if_stalled(Fault fault) const;

  // samples.cpp
  void watch_samples();
  void note_breakpoints(const protocol::Heartbeat& before, const protocol::Heartbeat& now);
  void record_breakpoints();

  // gpu_faults.cpp
  void note_gpu_trouble(const Member& member);
  void offer_to_replace_gpu();
  void replace_faulty_gpu();
  Fault blame_gpu_if_faulty(Fault failure) const;

  // slow_ranks.cpp
  void on(Member& member, const protocol::Arrivals& arrivals);
  void watch_for_slow_ranks();
  void judge_arrivals(const std::vector<protocol::RankArrivals>& arrivals);
  const Fault* earlier_move_of(int rank) const;
  Fault describe_slow(const diagnose::SlowRank& slow) const;
  void name_slow_ranks();
  const diagnose::SlowRank* rank_to_move() const;
  void offer_move(int64_t step_us);
  void move_from(const protocol::MoveFrom& node);

  // find_cause.cpp
  void on(Member& member, const Fault& fault);
  void on(Member& member, const protocol::Report& report);
  void wait_for_cause(const WaitingForCause& phase);
  Fault cause_behind(const Fault& secondary) const;
  void dump_stacks(std::variant<std::string, Fault> reason);
  void conclude_from_stacks();

  // lost_worker.cpp
  void on(const WorkerClosed& event) { lose(event.id, event.reason, /*was_silent=*/false); }
  void on(Member& member, const protocol::LeaseExpired& notice);
  bool may_have_lost_node() const { return !members_.silent_since(now_ - settings_.timing.late()).empty(); }
  void lose_silent_workers();
  void lose(ConnectionId id, const std::string& reason, bool was_silent);
  Fault explain_silence(const Member& member, const std::string& detail) const;
  void fail_to_gather();
  void record_lost(const std::string& host);

  // ending.cpp
  void on(Member& member, const protocol::Done& done);
  void on(const AttemptClosed& event);
  void fail(Fault fault);
  void abort(bool at_once);
  void stop_waiting_for(ConnectionId id);
  void close_if_done();
  void close();
  void finish_closing();
  void give_up_job_step();
  void release_workers(const protocol::Finish& finish);

  Settings settings_;
  Membership members_;
  HashShares hash_shares_;
  std::string told_why_cold_;
  protocol::Arrive rank_zero_;
  std::optional<protocol::Arrive> first_arrival_;  // all other workers must have the same settings
  bool saw_other_key_ = false;
  std::set<std::string> silent_hosts_;  // the hosts of the workers that stopped answering

  std::optional<std::string> supervisor_host_;  // once it has answered
  Contact supervisor_contact_;
  bool has_lost_supervisor_ = false;

  Phase phase_;
  Attempt attempt_;
  bool is_open_ = false;
  Time now_{};
  Time next_tick_{};
  Time next_loss_ = kNever;  // when a silent worker's time-out ends, if that is before the next tick
  Time entered_at_{};        // when the phase began
  Time deadline_ = kNever;
  std::optional<Time> stalled_at_;  // when this process last woke up far too late
  std::vector<Effect> effects_;
};

}  // namespace run::coordinator
