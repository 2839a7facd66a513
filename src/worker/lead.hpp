#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/loop.hpp"
#include "protocol/link.hpp"
#include "store/events.hpp"
#include "worker/roster.hpp"

namespace run::worker {

struct AttemptRef {
  store::RunFolder folder;
  int number = 0;
};

// Coordinates one attempt: lets the workers in, starts them together, ends all if one fails, and records why.
class Lead {
 public:
  Lead(Loop& loop, const layout::Layout& step, protocol::Credentials credentials, AttemptRef attempt,
       Duration timeout);
  Lead(const Lead&) = delete;
  Lead& operator=(const Lead&) = delete;
  ~Lead() = default;

  // Listens on the first of the ports that is free.
  void listen(const std::vector<int>& ports);

  // Takes a connection that may be a worker's.
  void admit(Fd socket);

 private:
  struct Peer {
    std::unique_ptr<protocol::Link> link;
    std::optional<protocol::Arrive> arrival;
    bool ready = false;
    bool done = false;
  };

  void accept_all();
  void on_message(uint64_t id, const protocol::Message& message);
  void on_arrival(uint64_t id, const protocol::Arrive& arrival);
  void on_closed(uint64_t id, const std::string& reason);
  void on_timeout();
  void mark_ready(Peer& peer);
  void mark_done(Peer& peer);
  void fail(Fault fault);
  void finish();
  void broadcast(const protocol::Message& message);

  Loop& loop_;
  protocol::Credentials credentials_;
  AttemptRef attempt_;
  Duration timeout_;
  store::LeadLog log_;
  Roster roster_;
  Fd listener_;
  Loop::Handle accepting_;
  Loop::Handle deadline_;
  std::map<uint64_t, Peer> peers_;
  uint64_t next_id_ = 0;
  protocol::Prepare prepare_;
  std::optional<protocol::Arrive> first_;  // whose settings the others must have too
  int ready_ = 0;
  int done_ = 0;
  bool saw_other_key_ = false;
  std::optional<Fault> fault_;
};

}  // namespace run::worker
