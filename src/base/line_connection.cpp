#include "base/line_connection.hpp"

#include <sys/socket.h>

#include <array>

namespace run {

LineConnection::LineConnection(Loop& loop, Fd socket, Handlers handlers)
    : socket_(std::move(socket)),
      handlers_(std::move(handlers)),
      watch_(loop.watch(socket_.get(), [this] { read(); })) {}

void LineConnection::send(const std::string& line) const {
  const std::string text = line + "\n";
  ::send(socket_.get(), text.data(), text.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void LineConnection::read() {
  constexpr size_t kLongestLine = size_t{512} << 10;
  std::array<char, 16384> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0 || inbox_.size() > kLongestLine) {
    watch_.reset();
    return std::function(handlers_.closed)();
  }
  for (const char byte : std::string_view(buffer.data(), static_cast<size_t>(count))) {
    if (byte != '\n') inbox_ += byte;
    if (byte == '\n') handlers_.line(std::exchange(inbox_, {}));
  }
}

}  // namespace run
