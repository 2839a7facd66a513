#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/acceptor.hpp"
#include "coordinator/membership.hpp"
#include "plan/timing.hpp"
#include "protocol/link.hpp"

namespace run::coordinator {

// The coordinator's connections: it lets the step's workers in, and notices when one is lost.
class WorkerConnections {
 public:
  struct Member {
    protocol::Arrive arrival;
    protocol::Heartbeat heartbeat;
    bool ready = false;
    bool done = false;
    bool owes_answer = false;  // to a Fence
    bool signalled = false;
  };

  struct Handlers {
    std::function<void(Member&, const protocol::Message&)> message;  // its Arrive is the first
    std::function<void(Member&, const std::string& reason)> lost;
  };

  WorkerConnections(Loop& loop, const layout::Layout& step, protocol::Credentials credentials,
                    const plan::Timing& timing, Handlers handlers);
  WorkerConnections(const WorkerConnections&) = delete;
  WorkerConnections& operator=(const WorkerConnections&) = delete;
  ~WorkerConnections() = default;

  // Listens on the first of the ports that is free, until all workers have arrived.
  void listen(const std::vector<int>& ports);
  // Takes a connection that may be a worker's.
  void admit(Fd socket);

  const Membership& roster() const { return roster_; }
  bool saw_other_key() const { return saw_other_key_; }
  int size() const { return size_; }  // those that have arrived and are not lost

  void send(const Member& member, const protocol::Message& message);
  void broadcast(const protocol::Message& message);
  void for_each(const std::function<void(Member&)>& action);

  // Call once the ranks have started. Workers that have been silent for too long are lost.
  void tick();
  // The hosts of those that have missed a pulse, and how many on each.
  const std::map<std::string, int>& silent_hosts() const { return silent_hosts_; }

 private:
  struct Peer {
    std::unique_ptr<protocol::Link> link;
    std::optional<Member> member;
    bool beats = false;  // before its first pulse it may be held up by starting its ranks
    Duration silent{};
  };

  void on_message(uint64_t id, const protocol::Message& message);
  bool on_arrival(uint64_t id, const protocol::Arrive& arrival);
  void drop(uint64_t id, const std::string& reason);
  void set_silence(Peer& peer, Duration silent);
  void let_pulses_gather();
  void hurry();

  Loop& loop_;
  protocol::Credentials credentials_;
  plan::Timing timing_;
  Handlers handlers_;
  Membership roster_;
  Fd listener_;
  std::optional<Acceptor> acceptor_;
  std::map<uint64_t, Peer> peers_;
  std::map<int, uint64_t> ids_;  // by worker
  std::map<std::string, int> silent_hosts_;
  Clock::time_point hurried_until_;
  uint64_t next_id_ = 0;
  int size_ = 0;
  bool saw_other_key_ = false;
};

}  // namespace run::coordinator
