#pragma once

#include <variant>
#include <vector>

#include "base/machine.hpp"
#include "plan/timing.hpp"
#include "protocol/messages.hpp"

// The worker as a state machine. It stands between the coordinator and one task's ranks, for as many attempts
// as its job step lasts. If it loses the coordinator, it kills the ranks.
namespace run::worker {

struct Settings {
  protocol::Arrive arrival;
  std::optional<Fault> problem;  // why this worker cannot take part, to report once it has arrived
  plan::Timing timing;
  std::optional<bool> resumable;  // if unset, a program is resumable if it uses the client
};

struct Connected {};
struct FromCoordinator {
  protocol::Message message;
};
struct CoordinatorClosed {
  std::string reason;
};
struct FromRanks {
  protocol::Message message;  // for the coordinator
};

struct FromHasher {
  protocol::Message message;  // for the coordinator
};

struct ToCoordinator {
  protocol::Message message;
};
// The ranks answer Prepare with Ready, Fence with Passed, DumpStacks with Report, and Abort with Done.
struct ToRanks {
  protocol::Message message;
};
struct ToHasher {
  protocol::HashFiles request;
};
// The ranks answer with a Heartbeat.
struct TakeHeartbeat {
  Duration elapsed{};
};
struct PassSignal {
  int signal = 0;
};
// Stops all the ranks' processes where they are, or lets them go on.
struct PauseRanks {
  bool is_paused = false;
};
// Prints the error that the worker exits with. Without a coordinator, it cannot record anything else.
struct ReportLoss {
  std::optional<std::string> reason;  // nothing if it never reached the coordinator
};

struct Result {
  int status = 0;           // the exit status, the same for all workers that the coordinator could reach
  bool keep_local = false;  // a later job step may use the node's folder
  bool lost_coordinator = false;
  int attempt = 0;  // the last attempt that the worker was told of
};

class Machine {
 public:
  using Event =
      std::variant<Tick, Signalled, Connected, FromCoordinator, CoordinatorClosed, FromRanks, FromHasher>;
  using Effect =
      std::variant<ToCoordinator, ToRanks, ToHasher, TakeHeartbeat, PassSignal, PauseRanks, ReportLoss>;

  Machine(Settings settings, int attempt) : settings_(std::move(settings)), result_{.attempt = attempt} {}

  std::vector<Effect> handle(Time now, const Event& event);
  Time next_wake() const;

  bool is_done() const { return is<Done>(); }
  const Result& result() const { return result_; }

 private:
  struct Connecting {};
  struct Idle {};       // it has no ranks, and waits for an attempt or for the end of the job step
  struct Preparing {};  // it checks and sets up its node
  struct Running {};
  struct EndingRanks {};
  struct Exiting {};  // it kills its ranks, and will not hear from the coordinator again
  struct Done {};

  template <typename... Phases>
  bool is() const {
    return (std::holds_alternative<Phases>(phase_) || ...);
  }
  bool is_in_attempt() const { return is<Preparing, Running, EndingRanks>(); }
  bool is_connected() const { return is_in_attempt() || is<Idle>(); }

  void on(const Tick& tick);
  void on(const Signalled& event);
  void on(const Connected& event);
  void on(const FromCoordinator& event);
  void on(const CoordinatorClosed& event);
  void on(const FromRanks& event);
  void on(const FromHasher& event);

  void tell(protocol::Message message) { effects_.emplace_back(ToCoordinator{std::move(message)}); }
  void pause_ranks(bool is_paused);
  void send_heartbeat(protocol::Heartbeat heartbeat);
  void give_up(const std::optional<std::string>& reason);
  void exit(int status);

  Settings settings_;
  std::variant<Connecting, Idle, Preparing, Running, EndingRanks, Exiting, Done> phase_;
  Time now_{};
  Time heard_at_{};  // when the coordinator last answered a heartbeat
  Time next_heartbeat_{};
  bool uses_client_ = false;
  bool was_interrupted_ = false;
  bool are_ranks_paused_ = false;
  Result result_;
  std::vector<Effect> effects_;
};

}  // namespace run::worker
