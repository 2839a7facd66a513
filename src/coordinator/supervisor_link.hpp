#pragma once

#include <memory>
#include <vector>

#include "protocol/dialer.hpp"
#include "protocol/supervisor_address.hpp"

namespace run::coordinator {

// The coordinator's connection to its supervisor. Messages are queued until it opens. If it never opens, as
// behind a firewall, the supervisor reads the result from the run folder after srun has ended.
class SupervisorLink {
 public:
  SupervisorLink(Loop& loop, const protocol::SupervisorAddress& address, int first_attempt, Duration timeout,
                 std::function<void(const protocol::Message&)> on_message,
                 std::function<void(const std::string& reason, bool timed_out)> on_closed)
      : handlers_{.message = std::move(on_message),
                  .closed = [this, on_closed = std::move(on_closed)](const std::string& reason) {
                    on_closed(reason, link_->has_timed_out());
                  }} {
    dialer_.emplace(loop, address.host, std::vector{address.port}, address.credentials(first_attempt),
                    [this, timeout](std::unique_ptr<protocol::Link> link) {
                      link_ = std::move(link);
                      link_->set_timeout(timeout);
                      link_->set_handlers(handlers_);
                      for (const protocol::Message& message : std::exchange(waiting_, {}))
                        link_->send(message);
                      dialer_.reset();
                    });
  }

  void send(const protocol::Message& message) {
    if (link_) return link_->send(message);
    if (!std::holds_alternative<protocol::Heartbeat>(message)) waiting_.push_back(message);
  }

 private:
  protocol::Link::Handlers handlers_;
  std::optional<protocol::Dialer> dialer_;
  std::unique_ptr<protocol::Link> link_;
  std::vector<protocol::Message> waiting_;
};

}  // namespace run::coordinator
