#pragma once

#include <memory>
#include <vector>

#include "protocol/dialer.hpp"
#include "protocol/supervisor_address.hpp"

namespace run::coordinator {

// The coordinator's line to its supervisor. What is sent before it is open waits; if it never opens, the
// supervisor learns all from the run folder once srun has ended.
class SupervisorLink {
 public:
  SupervisorLink(Loop& loop, const protocol::SupervisorAddress& address, int attempt, Duration patience,
                 protocol::Link::Handlers handlers)
      : dialer_(std::make_unique<protocol::Dialer>(
            loop, address.host, std::vector{address.port}, address.credentials(attempt),
            [this, patience, handlers = std::move(handlers)](std::unique_ptr<protocol::Link> link) {
              link_ = std::move(link);
              link_->set_timeout(patience);
              link_->set_handlers(handlers);
              for (const protocol::Message& message : std::exchange(waiting_, {})) link_->send(message);
              dialer_.reset();
            })) {}

  void send(const protocol::Message& message) {
    if (link_) return link_->send(message);
    if (!std::holds_alternative<protocol::Heartbeat>(message)) waiting_.push_back(message);
  }

 private:
  std::unique_ptr<protocol::Dialer> dialer_;
  std::unique_ptr<protocol::Link> link_;
  std::vector<protocol::Message> waiting_;
};

}  // namespace run::coordinator
