#pragma once

#include <cerrno>
#include <functional>
#include <memory>
#include <string>

#include "base/loop.hpp"
#include "protocol/wire.hpp"

namespace run::protocol {

// A Wire on a socket in an event loop. It never blocks, and calls its handlers only from the loop.
class Link {
 public:
  // A handler may replace the handlers, or destroy the link.
  struct Handlers {
    std::function<void()> opened;  // the peer is authenticated
    std::function<void(const Message&)> message;
    std::function<void(const std::string& reason)> closed;  // the last call
  };

  Link(Loop& loop, Fd socket, Role role, Credentials credentials, Handlers handlers);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  void set_handlers(Handlers handlers) { handlers_ = std::move(handlers); }
  // The link closes once the peer's machine has not answered for so long.
  void set_timeout(Duration timeout) const;
  // Whether it closed for that reason, and not because the peer ended it.
  bool has_timed_out() const { return error_ != 0 && error_ != ECONNRESET && error_ != EPIPE; }
  bool keys_differ() const { return wire_.keys_differ(); }

  // Does nothing unless the link is open.
  void send(const Message& message) { send_encoded(encode(message)); }
  void send_encoded(std::string_view text);

 private:
  void on_ready();
  void deliver();
  void flush();
  void watch(bool writable);
  void close(const std::string& reason);

  Loop& loop_;
  Fd socket_;
  Wire wire_;
  Handlers handlers_;
  Loop::Handle watch_;
  Loop::Handle handshake_timer_;
  int error_ = 0;  // the first errno of the socket
  bool announced_ = false;
  bool watching_writable_ = false;
  std::shared_ptr<void> alive_ = std::make_shared<bool>();  // tells whether a handler destroyed us
};

}  // namespace run::protocol
