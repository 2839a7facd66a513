#include "protocol/link.hpp"

#include <sys/socket.h>

#include <array>

#include "base/error.hpp"
#include "base/socket.hpp"

namespace run::protocol {
namespace {

constexpr Duration kHandshakeTimeout = std::chrono::seconds(20);
constexpr size_t kLargestOutbox = size_t{64} << 20;  // for a peer that has stopped reading

}  // namespace

Link::Link(Loop& loop, Fd socket, Role role, Credentials credentials, Handlers handlers)
    : loop_(loop),
      socket_(std::move(socket)),
      wire_(role, std::move(credentials)),
      handlers_(std::move(handlers)),
      handshake_timer_(loop.after(kHandshakeTimeout, [this] { close("it did not answer"); })) {
  watch(false);
  flush();
}

void Link::set_timeout(Duration timeout) const { run::set_timeout(socket_, timeout); }

void Link::send_encoded(std::string_view text) {
  if (!socket_ || !wire_.is_open()) return;
  wire_.send_encoded(text);
  flush();
}

void Link::on_ready() {
  std::array<char, 16384> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (count < 0 && errno != EAGAIN && errno != EINTR && error_ == 0) error_ = errno;
  if (count <= 0 && error_ != 0) return close(errno_text(error_));
  if (count == 0) return close("it closed the connection");
  if (count > 0) wire_.receive({buffer.data(), static_cast<size_t>(count)});
  deliver();
}

void Link::deliver() {
  const std::weak_ptr<void> alive = alive_;
  while (true) {
    std::optional<Message> message;
    try {
      message = wire_.next();
    } catch (const Error& error) {
      flush();
      return close(error.what());
    }
    flush();
    if (wire_.is_open() && !std::exchange(announced_, true)) {
      handshake_timer_.reset();
      if (const auto opened = handlers_.opened) opened();
    }
    if (alive.expired() || !message) return;
    if (const auto handler = handlers_.message) handler(*message);
    if (alive.expired()) return;
  }
}

void Link::flush() {
  std::string& outbox = wire_.outbox();
  if (!outbox.empty()) {
    const ssize_t count = ::send(socket_.get(), outbox.data(), outbox.size(), MSG_NOSIGNAL);
    if (count > 0) outbox.erase(0, static_cast<size_t>(count));
    const bool has_failed = count < 0 && errno != EAGAIN && errno != EINTR;
    if (has_failed || outbox.size() > kLargestOutbox) {
      if (error_ == 0) error_ = has_failed ? errno : ENOBUFS;
      outbox.clear();
      if (!has_failed) shutdown(socket_.get(), SHUT_RDWR);  // either way, the next read reports it
    }
  }
  if (outbox.empty() == watching_writable_) watch(!outbox.empty());
}

void Link::watch(bool writable) {
  watching_writable_ = writable;
  watch_.reset();
  watch_ = loop_.watch(socket_.get(), [this] { on_ready(); }, writable);
}

void Link::close(const std::string& reason) {
  watch_.reset();
  handshake_timer_.reset();
  socket_.reset();
  if (const auto closed = handlers_.closed) closed(reason);
}

}  // namespace run::protocol
