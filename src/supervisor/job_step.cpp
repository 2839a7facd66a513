#include "supervisor/job_step.hpp"

#include <fmt/format.h>

#include "diagnose/log_patterns.hpp"

namespace run::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr int kTicks = 5;  // in a heartbeat time-out

}  // namespace

Step::Step(Loop& loop, const Fd& listener, protocol::Credentials credentials, Duration heartbeat,
           Handlers handlers)
    : loop_(loop),

      credentials_(std::move(credentials)),
      heartbeat_(heartbeat),
      handlers_(std::move(handlers)),
      acceptor_(loop, listener, [this](Fd socket) { admit(std::move(socket)); }) {}

void Step::admit(Fd socket) {
  const uint64_t id = next_id_++;
  protocol::Link::Handlers handlers{
      .message = [this, id](const protocol::Message& message) { on_message(id, message); },
      .closed =
          [this, id](const std::string& reason) {
            links_.erase(id);
            // By then every worker has noticed too, and killed its ranks.
            if (lead_ == id) lose_lead(reason, heartbeat_);
          }};
  links_[id] = std::make_unique<protocol::Link>(loop_, std::move(socket), protocol::Role::kListener,
                                                credentials_, std::move(handlers));
}

void Step::on_message(uint64_t id, const protocol::Message& message) {
  if (const auto* arrival = std::get_if<protocol::Arrive>(&message)) {
    std::tie(lead_, lead_host_) = std::tie(id, arrival->host);
    links_.at(id)->set_timeout(2 * heartbeat_);
    if (order_) links_.at(id)->send(*order_);
  } else if (std::holds_alternative<protocol::Start>(message)) {
    begun_ = true;
  } else if (const auto* heartbeat = std::get_if<protocol::Heartbeat>(&message)) {
    silent_ = Duration::zero();
    if (!finish_) ticker_ = loop_.after(heartbeat_ / kTicks, [this] { tick(); });
    if (heartbeat->client && !std::exchange(uses_client_, true)) handlers_.uses_client();
  } else if (const auto* stop = std::get_if<protocol::Stop>(&message)) {
    handlers_.workers_signalled(stop->signal);
  } else if (const auto* fault = std::get_if<Fault>(&message)) {
    fault_ = *fault;
  } else if (const auto* finish = std::get_if<protocol::Finish>(&message)) {
    finish_ = *finish;
    ticker_.reset();
    // The workers have nothing left to do, unless it is to remove their nodes' folders.
    abandon_after(finish->keep_local || (fault_ && fault_->cause == cause::kNodeLost) ? 1s : 60s);
  }
}

// A coordinator that is cut off has ended its own ranks well before we give it up.
void Step::tick() {
  silent_ += heartbeat_ / kTicks;
  if (silent_ > heartbeat_ * 3 / 2)
    return lose_lead("it has not answered for " + format_duration(silent_), 0s);
  ticker_ = loop_.after(heartbeat_ / kTicks, [this] { tick(); });
}

void Step::lose_lead(const std::string& reason, Duration wait) {
  lead_.reset();
  ticker_.reset();
  if (finish_) return;
  handlers_.lead_lost(
      diagnose::loss_of_node(lead_host_, fmt::format("lost the coordinator on {}: {}", lead_host_, reason)));
  abandon_after(wait);
}

void Step::collect() {
  while (const auto ended = reap()) {
    if (ended->pid != child_) continue;
    exit_ = ended->exit;
    deadline_ = loop_.after(1s, [this] { waited_ = true; });  // for the coordinator's last words
  }
}

bool Step::stop(bool now) {
  order_ = now ? protocol::Message(protocol::Abort{}) : protocol::Stop{};
  if (lead_) links_.at(*lead_)->send(*order_);
  if (now && !std::exchange(hurried_, true)) abandon_after(5s);  // the coordinator may be stuck on its disk
  return lead_has_called();
}

void Step::signal_child(int signal) const {
  if (!exit_) kill(child_, signal);
}

void Step::abandon_after(Duration wait) {
  if (!exit_ && !abandoned_) deadline_ = loop_.after(wait, [this] { abandon(); });
}

// srun answers TERM by killing the tasks that it can reach.
void Step::abandon() {
  if (exit_ || std::exchange(abandoned_, true)) return;
  signal_child(SIGTERM);
  deadline_ = loop_.after(500ms, [this] { signal_child(SIGKILL); });
}

}  // namespace run::supervisor
