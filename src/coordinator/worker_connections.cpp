#include "coordinator/worker_connections.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/socket.hpp"

namespace run::coordinator {

WorkerConnections::WorkerConnections(Loop& loop, const layout::Layout& step,
                                     protocol::Credentials credentials, const plan::Timing& timing,
                                     Handlers handlers)
    : loop_(loop),
      credentials_(std::move(credentials)),
      timing_(timing),
      handlers_(std::move(handlers)),
      roster_(step) {}

void WorkerConnections::listen(const std::vector<int>& ports) {
  constexpr int kSpareFiles = 128;
  const int needed = roster_.expected() + kSpareFiles;
  if (const int64_t limit = raise_open_file_limit(needed); limit < needed) {
    throw Error(fmt::format("the coordinator of {} workers needs {} open files, but may have {}",
                            roster_.expected(), needed, limit),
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

void WorkerConnections::admit(Fd socket) {
  const uint64_t id = next_id_++;
  protocol::Link::Handlers handlers{
      .message = [this, id](const protocol::Message& message) { on_message(id, message); },
      .closed = [this, id](const std::string& reason) { drop(id, reason); }};
  peers_[id].link = std::make_unique<protocol::Link>(loop_, std::move(socket), protocol::Role::kListener,
                                                     credentials_, std::move(handlers));
}

void WorkerConnections::on_message(uint64_t id, const protocol::Message& message) {
  Peer& peer = peers_.at(id);
  const auto* arrival = std::get_if<protocol::Arrive>(&message);
  if ((arrival != nullptr) == peer.member.has_value()) return drop(id, "it sent a message out of turn");
  if (arrival != nullptr && !on_arrival(id, *arrival)) return;
  if (std::holds_alternative<protocol::Heartbeat>(message)) {
    peer.beats = true;
    set_silence(peer, Duration::zero());
    static const std::string kEcho = protocol::encode(protocol::HeartbeatReply{});
    peer.link->send_encoded(kEcho);
    let_pulses_gather();
  } else if (!std::holds_alternative<protocol::Metrics>(message)) {
    hurry();
  }
  if (peer.member) handlers_.message(*peer.member, message);
}

bool WorkerConnections::on_arrival(uint64_t id, const protocol::Arrive& arrival) {
  if (const auto objection = roster_.add(arrival)) {
    warn("turned away a worker on {}: {}", arrival.host, *objection);
    peers_.erase(id);
    return false;
  }
  Peer& peer = peers_.at(id);
  peer.member = {arrival};
  peer.link->set_timeout(timing_.heartbeat);
  ids_[arrival.worker] = id;
  ++size_;
  if (!roster_.is_complete()) return true;
  acceptor_.reset();
  listener_.reset();
  std::erase_if(peers_, [](const auto& entry) { return !entry.second.member; });
  return true;
}

void WorkerConnections::drop(uint64_t id, const std::string& reason) {
  Peer peer = std::move(peers_.extract(id).mapped());
  saw_other_key_ |= peer.link->keys_differ();
  if (!peer.member) return;
  set_silence(peer, Duration::zero());
  --size_;
  handlers_.lost(*peer.member, reason);
}

void WorkerConnections::send(const Member& member, const protocol::Message& message) {
  peers_.at(ids_.at(member.arrival.worker)).link->send(message);
}

void WorkerConnections::broadcast(const protocol::Message& message) {
  hurry();
  const std::string text = protocol::encode(message);
  for (auto& [id, peer] : peers_) {
    if (peer.member) peer.link->send_encoded(text);
  }
}

void WorkerConnections::for_each(const std::function<void(Member&)>& action) {
  for (auto& [id, peer] : peers_) {
    if (peer.member) action(*peer.member);
  }
}

void WorkerConnections::tick() {
  std::vector<uint64_t> overdue;
  for (auto& [id, peer] : peers_) {
    set_silence(peer, peer.silent + timing_.tick);
    if (peer.silent > (peer.beats ? timing_.heartbeat : timing_.arrival)) overdue.push_back(id);
  }
  for (const uint64_t id : overdue) drop(id, "it has not answered for " + format_duration(timing_.heartbeat));
}

void WorkerConnections::set_silence(Peer& peer, Duration silent) {
  const int change = int{silent > timing_.tick} - int{peer.silent > timing_.tick};
  peer.silent = silent;
  if (change == 0 || !peer.member) return;
  const std::string& host = peer.member->arrival.host;
  silent_hosts_[host] += change;
  if (silent_hosts_[host] == 0) silent_hosts_.erase(host);
}

// To wake up costs more than to answer a pulse.
void WorkerConnections::let_pulses_gather() {
  constexpr int kMany = 256;
  constexpr Duration kLongest{20};
  if (size_ >= kMany && Clock::now() > hurried_until_) loop_.linger(std::min(kLongest, timing_.tick / 20));
}

// Ranks may be waiting for the answers to what has just been said.
void WorkerConnections::hurry() {
  hurried_until_ = Clock::now() + std::chrono::seconds(1);
  loop_.linger(Duration::zero());
}

}  // namespace run::coordinator
