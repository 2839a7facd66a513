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
  std::erase_if(peers_, [](const auto& entry) { return !entry.second.has_sent_message; });
}

void WorkerConnections::admit(Fd socket) {
  const ConnectionId id = next_id_++;
  const auto on_message = [this, id](const protocol::Message& message) {
    peers_.at(id).has_sent_message = true;
    if (std::holds_alternative<protocol::Heartbeat>(message)) {
      batch_heartbeats();
    } else if (!std::holds_alternative<protocol::Metrics>(message)) {
      pause_batching();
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
  if (const auto peer = peers_.find(id); peer != peers_.end()) peer->second.link->send(message);
}

void WorkerConnections::broadcast(const protocol::Message& message) {
  pause_batching();
  const std::string text = protocol::encode(message);
  for (auto& [id, peer] : peers_) {
    if (peer.has_sent_message) peer.link->send_encoded(text);
  }
}

// Waking up costs more than answering a heartbeat, so with many workers the loop handles them in batches.
void WorkerConnections::batch_heartbeats() {
  constexpr int kMany = 256;
  constexpr Duration kLongest{20};
  if (expected_ >= kMany && Clock::now() > unbatched_until_) loop_.linger(std::min(kLongest, tick_ / 20));
}

// Turns batching off for a second, since ranks may be waiting for the answers to the last message.
void WorkerConnections::pause_batching() {
  unbatched_until_ = Clock::now() + std::chrono::seconds(1);
  loop_.linger(Duration::zero());
}

}  // namespace run::coordinator
