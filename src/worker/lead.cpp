#include "worker/lead.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/socket.hpp"

namespace run::worker {
namespace {

using namespace std::chrono_literals;

constexpr Duration kAbortTimeout = 60s;  // for the workers to report their ranks gone
constexpr int kSpareFiles = 64;

}  // namespace

Lead::Lead(Loop& loop, const layout::Layout& step, protocol::Credentials credentials, AttemptRef attempt,
           Duration timeout)
    : loop_(loop),
      credentials_(std::move(credentials)),
      attempt_(std::move(attempt)),
      timeout_(timeout),
      log_(attempt_.folder, attempt_.number),
      roster_(step),
      deadline_(loop.after(timeout, [this] { on_timeout(); })),
      prepare_{.run_dir = attempt_.folder.dir, .attempt = attempt_.number} {
  if (step.step) log_.leading(*step.step);
}

void Lead::listen(const std::vector<int>& ports) {
  const int needed = roster_.expected() + kSpareFiles;
  if (const int64_t limit = raise_open_file_limit(needed); limit < needed) {
    throw Error(fmt::format("the lead of {} workers needs {} open files, but may have {}", roster_.expected(),
                            needed, limit),
                "raise the hard limit (ulimit -Hn), or set launch.tasks = \"per-node\"");
  }
  for (const int port : ports) {
    if (!listener_) listener_ = try_listen(port);
  }
  if (!listener_) {
    throw Error(
        fmt::format("all of the lead's ports are taken on {}: {}", host_name(), fmt::join(ports, ", ")),
        "resume the run: a new job has other ports");
  }
  accept_all();
}

void Lead::accept_all() {
  accepting_.reset();
  while (Fd socket = accept_connection(listener_)) admit(std::move(socket));
  // Out of files, the listener would wake us without end. Strangers time out, and make room.
  const bool drained = errno == EAGAIN;
  const auto again = [this] { accept_all(); };
  accepting_ = drained ? loop_.watch(listener_.get(), again) : loop_.after(100ms, again);
}

void Lead::admit(Fd socket) {
  const uint64_t id = next_id_++;
  protocol::Link::Handlers handlers{
      .message = [this, id](const protocol::Message& message) { on_message(id, message); },
      .closed = [this, id](const std::string& reason) { on_closed(id, reason); }};
  peers_[id].link = std::make_unique<protocol::Link>(loop_, std::move(socket), protocol::Role::kLead,
                                                     credentials_, std::move(handlers));
}

void Lead::on_message(uint64_t id, const protocol::Message& message) {
  Peer& peer = peers_.at(id);
  if (const auto* arrival = std::get_if<protocol::Arrive>(&message); arrival != nullptr && !peer.arrival) {
    on_arrival(id, *arrival);
  } else if (const auto* fault = std::get_if<Fault>(&message); fault != nullptr && peer.arrival) {
    fail(*fault);
  } else if (std::holds_alternative<protocol::Ready>(message) && roster_.is_complete() && !peer.ready) {
    mark_ready(peer);
  } else if (std::holds_alternative<protocol::Done>(message) && peer.arrival &&
             (fault_ || ready_ == roster_.expected())) {
    mark_done(peer);
  } else {
    on_closed(id, "it sent a message out of turn");
  }
}

void Lead::on_arrival(uint64_t id, const protocol::Arrive& arrival) {
  if (const auto objection = roster_.add(arrival)) {
    warn("turned away a worker on {}: {}", arrival.host, *objection);
    peers_.erase(id);
    return;
  }
  Peer& peer = peers_.at(id);
  peer.arrival = arrival;
  if (fault_) return peer.link->send(protocol::Abort{});
  if (!first_) first_ = arrival;
  if (arrival.settings != first_->settings) {
    return fail(
        {.cause = "setup",
         .host = arrival.host,
         .detail = fmt::format("worker {} on {} has other settings than worker {} on {}", arrival.worker,
                               arrival.host, first_->worker, first_->host),
         .hint =
             "start all with the same config and arguments, from the same folder; only [launch] may differ"});
  }
  if (arrival.worker == 0)
    std::tie(prepare_.master_addr, prepare_.master_port) = std::tie(arrival.master_addr, arrival.master_port);
  if (!roster_.is_complete()) return;
  deadline_.reset();
  accepting_.reset();
  listener_.reset();
  std::erase_if(peers_, [](const auto& entry) { return !entry.second.arrival; });
  broadcast(prepare_);
  log_.arrived(roster_.expected(), prepare_.master_addr, prepare_.master_port);
  if (roster_.expected() > 1) {
    note("all {} workers have arrived; the master is {}:{}", roster_.expected(), prepare_.master_addr,
         prepare_.master_port);
  }
}

void Lead::on_closed(uint64_t id, const std::string& reason) {
  Peer peer = std::move(peers_.extract(id).mapped());
  saw_other_key_ |= peer.link->keys_differ();
  if (!peer.arrival || peer.done) return;
  fail({.cause = "node_lost",
        .host = peer.arrival->host,
        .detail = fmt::format("lost worker {} on {}: {}", peer.arrival->worker, peer.arrival->host, reason),
        .hint = "the node may have failed, or run out of memory"});
  mark_done(peer);
}

void Lead::on_timeout() {
  fail({.cause = "arrival",
        .host = roster_.first_missing_host(),
        .detail = fmt::format("only {} of {} workers arrived in {}; missing: {}", roster_.arrived(),
                              roster_.expected(), format_duration(timeout_), roster_.missing()),
        .hint = saw_other_key_
                    ? "a worker had another key: where homes are not shared, set RUN_KEY before you submit"
                    : "check that those nodes are up and can reach " + host_name() +
                          ", or raise launch.timeout"});
}

void Lead::mark_ready(Peer& peer) {
  peer.ready = true;
  if (++ready_ == roster_.expected() && !fault_) broadcast(protocol::Start{});
}

void Lead::mark_done(Peer& peer) {
  if (std::exchange(peer.done, true)) return;
  if (++done_ == roster_.arrived()) finish();
}

// The first fault is the cause. The rest are mostly ranks that died of it.
void Lead::fail(Fault fault) {
  if (fault_) return;
  // srun ends the step when a task exits, so being told to end this early mostly means that one has.
  if (fault.cause == Fault::kInterrupted && !roster_.is_complete()) {
    fault = {.cause = "arrival",
             .host = roster_.first_missing_host(),
             .detail = fmt::format("{} before all workers had arrived; missing: {}", fault.detail,
                                   roster_.missing()),
             .hint = "a missing worker may have said why in the job's log"};
  }
  broadcast(protocol::Abort{});
  log_.fault(fault);
  note("{}", fault.detail);
  fault_ = std::move(fault);
  deadline_ = loop_.after(kAbortTimeout, [this] { finish(); });
}

void Lead::finish() {
  deadline_.reset();
  int status = 0;
  if (fault_) status = fault_->cause == Fault::kInterrupted ? kExitInterrupted : kExitFailed;
  broadcast(protocol::Finish{status});
}

void Lead::broadcast(const protocol::Message& message) {
  for (auto& [id, peer] : peers_) {
    if (peer.arrival) peer.link->send(message);
  }
}

}  // namespace run::worker
