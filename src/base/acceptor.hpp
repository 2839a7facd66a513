#pragma once

#include <cerrno>
#include <functional>

#include "base/loop.hpp"
#include "base/socket.hpp"

namespace run {

// Hands over each connection that comes to a listening socket, which must outlive it.
class Acceptor {
 public:
  Acceptor(Loop& loop, const Fd& listener, std::function<void(Fd)> admit)
      : loop_(loop), listener_(listener), admit_(std::move(admit)) {
    accept_all();
  }
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor() = default;

 private:
  void accept_all() {
    waiting_.reset();
    while (Fd socket = accept_connection(listener_)) admit_(std::move(socket));
    // Out of files, the listener would wake us without end. Strangers time out, and make room.
    const bool drained = errno == EAGAIN;
    const auto again = [this] { accept_all(); };
    waiting_ = drained ? loop_.watch(listener_.get(), again) : loop_.after(Duration(100), again);
  }

  Loop& loop_;
  const Fd& listener_;
  std::function<void(Fd)> admit_;
  Loop::Handle waiting_;
};

}  // namespace run
