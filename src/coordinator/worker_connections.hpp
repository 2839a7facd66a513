#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/acceptor.hpp"
#include "coordinator/membership.hpp"
#include "protocol/link.hpp"

namespace run::coordinator {

// The coordinator's sockets to its workers.
class WorkerConnections {
 public:
  struct Handlers {
    std::function<void(ConnectionId, const protocol::Message&)> message;
    std::function<void(ConnectionId, const std::string& reason, bool keys_differ)> closed;
  };

  WorkerConnections(Loop& loop, int expected, Duration tick, protocol::Credentials credentials,
                    Handlers handlers)
      : loop_(loop),
        expected_(expected),
        tick_(tick),
        credentials_(std::move(credentials)),
        handlers_(std::move(handlers)) {}
  WorkerConnections(const WorkerConnections&) = delete;
  WorkerConnections& operator=(const WorkerConnections&) = delete;

  // Listens on the first of the ports that is free.
  void listen(const std::vector<int>& ports);
  // Also closes the connections that have sent no message.
  void stop_listening();
  // Takes a connection that may be a worker's.
  void admit(Fd socket);
  void close(ConnectionId id) { peers_.erase(id); }

  void send(ConnectionId id, const protocol::Message& message);
  void broadcast(const protocol::Message& message);

 private:
  struct Peer {
    std::unique_ptr<protocol::Link> link;
    bool has_sent_message = false;
  };

  void batch_heartbeats();
  void pause_batching();

  Loop& loop_;
  int expected_;
  Duration tick_;
  protocol::Credentials credentials_;
  Handlers handlers_;
  Fd listener_;
  std::optional<Acceptor> acceptor_;
  std::map<ConnectionId, Peer> peers_;
  ConnectionId next_id_ = 0;
  Clock::time_point unbatched_until_;
};

}  // namespace run::coordinator
