#include "coordinator/worker_connections.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/socket.hpp"

namespace run::coordinator {

void WorkerConnections::listen(const std::vector<int>& ports) {
  constexpr int kSpareFiles = 128;
  const int needed = expected_ + kSpareFiles;
  if (const int64_t limit = raise_open_file_limit(needed); limit < needed) {
    throw Error(fmt::format("the coordinator of {} workers needs {} open files, but may have {}", expected_,
                            needed, limit),
                "raise the hard limit (ulimit -Hn), which under Slurm is that of the node's slurmd; or have "
                "one worker for each node, with launch.tasks = \"per-node\"");
  }
  for (const int port : ports) {
    if (!listener_) listener_ = try_listen(port);
  }
  if (!listener_) {
    throw Error(fmt::format("all of the coordinator's ports are taken on {}: {}", host_name(),
                            fmt::join(ports, ", ")),
                "resume the run: a new job has other ports");
  }
  acceptor_.emplace(loop_, listener_, [this](Fd socket) { admit(std::move(socket)); });
}

void WorkerConnections::stop_listening() {
  acceptor_.reset();
  listener_.reset();
  std::erase_if(peers_, [](const auto& entry) { return !entry.second.has_spoken; });
}

void WorkerConnections::admit(Fd socket) {
  const ConnectionId id = next_id_++;
  const auto on_message = [this, id](const protocol::Message& message) {
    peers_.at(id).has_spoken = true;
    if (std::holds_alternative<protocol::Heartbeat>(message)) {
      let_heartbeats_gather();
    } else if (!std::holds_alternative<protocol::Metrics>(message)) {
      hurry();
    }
    handlers_.message(id, message);
  };
  const auto on_closed = [this, id](const std::string& reason) {
    const Peer peer = std::move(peers_.extract(id).mapped());
    handlers_.closed(id, reason, peer.link->keys_differ());
  };
  peers_[id].link =
      std::make_unique<protocol::Link>(loop_, std::move(socket), protocol::Role::kListener, credentials_,
                                       protocol::Link::Handlers{nullptr, on_message, on_closed});
}

void WorkerConnections::send(ConnectionId id, const protocol::Message& message) {
  static const std::string kReply = protocol::encode(protocol::HeartbeatReply{});
  const auto peer = peers_.find(id);
  if (peer == peers_.end()) return;
  const bool is_reply = std::holds_alternative<protocol::HeartbeatReply>(message);
  is_reply ? peer->second.link->send_encoded(kReply) : peer->second.link->send(message);
}

void WorkerConnections::broadcast(const protocol::Message& message) {
  hurry();
  const std::string text = protocol::encode(message);
  for (auto& [id, peer] : peers_) {
    if (peer.has_spoken) peer.link->send_encoded(text);
  }
}

// To wake up costs more than to answer a heartbeat, so with many workers the loop takes several at a time.
void WorkerConnections::let_heartbeats_gather() {
  constexpr int kMany = 256;
  constexpr Duration kLongest{20};
  if (expected_ >= kMany && Clock::now() > hurried_until_) loop_.linger(std::min(kLongest, tick_ / 20));
}

// Ranks may be waiting for the answers to what has just been said.
void WorkerConnections::hurry() {
  hurried_until_ = Clock::now() + std::chrono::seconds(1);
  loop_.linger(Duration::zero());
}

}  // namespace run::coordinator
