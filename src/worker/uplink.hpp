#pragma once

#include <memory>
#include <vector>

#include "protocol/supervisor_address.hpp"
#include "worker/dialer.hpp"

namespace run::worker {

// The lead's line to its supervisor. What is sent before it is open waits; if it never opens, the supervisor
// learns all from the run folder once srun has ended.
class Uplink {
 public:
  Uplink(Loop& loop, const protocol::SupervisorAddress& address, int attempt, Duration patience,
         protocol::Link::Handlers handlers)
      : dialer_(std::make_unique<Dialer>(
            loop, address.host, std::vector{address.port}, address.credentials(attempt),
            [this, patience, handlers = std::move(handlers)](std::unique_ptr<protocol::Link> link) {
              link_ = std::move(link);
              link_->set_patience(patience);
              link_->set_handlers(handlers);
              for (const protocol::Message& message : std::exchange(waiting_, {})) link_->send(message);
              dialer_.reset();
            })) {}

  void send(const protocol::Message& message) {
    if (link_) return link_->send(message);
    if (!std::holds_alternative<protocol::Pulse>(message)) waiting_.push_back(message);
  }

 private:
  std::unique_ptr<Dialer> dialer_;
  std::unique_ptr<protocol::Link> link_;
  std::vector<protocol::Message> waiting_;
};

}  // namespace run::worker
