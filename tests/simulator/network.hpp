#pragma once

#include <array>
#include <csignal>
#include <deque>

#include "protocol/messages.hpp"
#include "scheduler.hpp"

// Nodes, their processes, and the TCP connections between those.
namespace run::simulator {

struct Node {
  std::string name;
  bool is_up = true;
  int sends_blocked = 0;  // by so many partitions
  int receives_blocked = 0;
  Duration extra_delay{};  // of its messages, at most
  Duration clock_error{};
  bool has_bad_gpu = false;
  bool has_sick_gpu = false;  // its driver reports a fault, but its ranks go on
  bool is_slow = false;
  bool is_marked_down = false;  // by Slurm
  Time answered_slurm_at{};

  // What has been done to it in this allocation, which is all that it may be left out for.
  int active_faults = 0;
  bool has_fault_upon_fault = false;  // its latest fault began during or soon after another
  Time changed_at = -1h;              // when a fault on it last began or ended
  bool has_had_fault = false;
  int failed_ranks = 0;

  bool is_reachable() const { return is_up && sends_blocked == 0 && receives_blocked == 0; }
  bool can_send_to(const Node& other) const {
    return is_up && other.is_up && (this == &other || (sends_blocked == 0 && other.receives_blocked == 0));
  }
  bool can_talk_to(const Node& other) const { return can_send_to(other) && other.can_send_to(*this); }
};

class Connection;

class Process {
 public:
  Process(Scheduler& scheduler, Node& where) : node(where), scheduler_(scheduler) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  virtual ~Process() = default;

  bool is_alive() const { return is_alive_; }
  bool is_frozen() const { return freezes_ > 0; }

  // The action is dropped if the process has ended by then, and waits while it is frozen.
  void after(Duration delay, Action action) {
    scheduler_.after(delay, [this, action = std::move(action)]() mutable {
      if (is_alive_ && is_frozen())
        held_.push_back(std::move(action));
      else if (is_alive_)
        action();
    });
  }
  // The same, once a condition holds, which is looked at every second.
  void once(std::function<bool()> condition, Action action) {
    if (condition()) return after(0ms, std::move(action));
    after(1s,
          [this, condition = std::move(condition), action = std::move(action)] { once(condition, action); });
  }

  void freeze() { ++freezes_; }
  void thaw();
  virtual void signal(int /*number*/) {}
  virtual void on_node_failure(const Node& /*failed*/) {}  // Slurm tells srun of it
  void exit(int status);
  void kill() { exit(128 + SIGKILL); }

  Node& node;
  bool was_frozen_alone = false;  // and not with its whole job
  std::vector<std::pair<Connection*, int>> sockets;

 protected:
  virtual void on_exit(int /*status*/) {}

 private:
  Scheduler& scheduler_;
  bool is_alive_ = true;
  int freezes_ = 0;
  std::vector<Action> held_;
};

// Messages arrive in order. A partition holds them back until it heals, and only a reset loses them.
class Connection {
 public:
  struct End {
    Process* process = nullptr;
    std::function<void(const protocol::Message&)> on_message;
    std::function<void(const std::string&)> on_closed;
  };

  Connection(Scheduler& scheduler, End dialer, End listener)
      : scheduler_(scheduler), ends_{std::move(dialer), std::move(listener)} {
    for (const int side : {kDialer, kListener}) end(side).process->sockets.emplace_back(this, side);
  }

  static constexpr int kDialer = 0;
  static constexpr int kListener = 1;

  bool is_open() const { return is_open_[0] && is_open_[1]; }
  bool is_cut() const { return !ends_[0].process->node.can_talk_to(ends_[1].process->node); }

  void send(int side, protocol::Message message) {
    if (is_open_.at(at(side))) transmit(side, std::move(message));
  }
  void close(int side) {
    if (std::exchange(is_open_.at(at(side)), false)) transmit(side, std::nullopt);
  }

  void reset() {
    is_reset_ = true;
    for (const int side : {kDialer, kListener})
      end(side).process->after(scheduler_.between(0ms, 50ms),
                               [this, side] { notice_close(side, "Connection reset by peer"); });
  }

  // Call it when a partition has healed.
  void flush() {
    for (const int side : {kDialer, kListener}) {
      for (auto& message : std::exchange(held_.at(at(side)), {})) transmit(side, std::move(message));
    }
  }

 private:
  static size_t at(int side) { return static_cast<size_t>(side); }
  End& end(int side) { return ends_.at(at(side)); }

  // No message stands for the end of the stream.
  void transmit(int side, std::optional<protocol::Message> message) {
    const Node& from = end(side).process->node;
    Process& peer = *end(1 - side).process;
    if (!peer.is_alive() || !from.is_up) return;
    if (!from.can_send_to(peer.node)) return held_.at(at(side)).push_back(std::move(message));
    const Duration longest = &from == &peer.node ? 1ms : 2ms + from.extra_delay + peer.node.extra_delay;
    Time& arrival = last_arrival_.at(at(side));
    arrival = std::max(arrival, scheduler_.now() + scheduler_.between(0ms, longest));
    in_flight_.at(at(side)).push_back(std::move(message));
    peer.after(arrival - scheduler_.now(), [this, side] { deliver(side); });
  }

  void deliver(int side) {
    const auto message = std::move(in_flight_.at(at(side)).front());
    in_flight_.at(at(side)).pop_front();
    if (is_reset_ || !is_open_.at(at(1 - side))) return;
    message ? end(1 - side).on_message(*message) : notice_close(1 - side, "it closed the connection");
  }

  void notice_close(int side, const std::string& reason) {
    if (std::exchange(is_open_.at(at(side)), false)) end(side).on_closed(reason);
  }

  Scheduler& scheduler_;
  std::array<End, 2> ends_;
  std::array<bool, 2> is_open_{true, true};
  bool is_reset_ = false;
  std::array<Time, 2> last_arrival_{};
  std::array<std::deque<std::optional<protocol::Message>>, 2> in_flight_;
  std::array<std::vector<std::optional<protocol::Message>>, 2> held_;
};

inline void Process::thaw() {
  if (--freezes_ > 0) return;
  for (Action& action : std::exchange(held_, {})) after(0ms, std::move(action));
}

inline void Process::exit(int status) {
  if (!std::exchange(is_alive_, false)) return;
  for (const auto& [connection, side] : sockets) connection->close(side);
  on_exit(status);
}

}  // namespace run::simulator
