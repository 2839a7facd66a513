#include "base/socket.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "base/error.hpp"

namespace run {
namespace {

constexpr int kStream = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

void set_option(const Fd& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

// Messages are small and urgent, so they are sent without delay.
void tune(const Fd& socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_timeout(socket, std::chrono::minutes(2));
}

Address abstract_address(const std::string& name) {
  sockaddr_un local{};
  local.sun_family = AF_UNIX;
  const size_t length = name.copy(&local.sun_path[1], sizeof local.sun_path - 1);
  Address address{.size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)};
  std::memcpy(&address.storage, &local, sizeof local);
  return address;
}

Address any_address(sa_family_t family) {
  Address address{.size =
                      family == AF_INET6 ? socklen_t{sizeof(sockaddr_in6)} : socklen_t{sizeof(sockaddr_in)}};
  address.storage.ss_family = family;
  return address;
}

Fd listen_at(const Address& address) {
  Fd listener(socket(address.storage.ss_family, kStream, 0));
  if (!listener) return {};
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.storage.ss_family == AF_INET6) set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  constexpr int kBacklog = 65535;  // the kernel lowers it to its own limit
  if (bind(listener.get(), address.raw(), address.size) != 0 || listen(listener.get(), kBacklog) != 0)
    return {};
  return listener;
}

}  // namespace

// The port lies at the same offset in both families.
Address Address::with_port(int port) const {
  Address copy = *this;
  const uint16_t value = htons(static_cast<uint16_t>(port));
  std::memcpy(reinterpret_cast<char*>(&copy.storage) + offsetof(sockaddr_in, sin_port), &value, sizeof value);
  return copy;
}

int Address::port() const {
  uint16_t value = 0;
  std::memcpy(&value, reinterpret_cast<const char*>(&storage) + offsetof(sockaddr_in, sin_port),
              sizeof value);
  return ntohs(value);
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(raw(), size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

bool Address::is_loopback() const {
  const std::string text = host();
  return text.starts_with("127.") || text == "::1" || text.starts_with("::ffff:127.");
}

std::vector<Address> resolve(const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(host.c_str(), nullptr, &hints, &first); code != 0) {
    throw Error("cannot resolve " + host + ": " + gai_strerror(code));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    Address& address = addresses.emplace_back(Address{.size = entry->ai_addrlen});
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
  }
  return addresses;
}

std::optional<Address> own_address_towards(const Address& peer) {
  const Fd probe(socket(peer.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const Address target = peer.with_port(1);
  if (!probe || connect(probe.get(), target.raw(), target.size) != 0) return std::nullopt;
  return address_of(probe);
}

std::vector<Interface> interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_errno("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> found;
  for (const sa_family_t family : {sa_family_t{AF_INET}, sa_family_t{AF_INET6}}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family ||
          (entry->ifa_flags & IFF_UP) == 0)
        continue;
      Address address = any_address(family);
      std::memcpy(&address.storage, entry->ifa_addr, address.size);
      if (!address.host().starts_with("fe80:")) found.push_back({entry->ifa_name, address});
    }
  }
  return found;
}

Address address_of(const Fd& socket) {
  Address address;
  if (getsockname(socket.get(), address.raw(), &address.size) != 0) throw_errno("cannot examine a socket");
  return address;
}

Fd try_listen(int port, const std::optional<Address>& only) {
  Fd listener = listen_at(only.value_or(any_address(AF_INET6)).with_port(port));
  if (!listener && !only && errno != EADDRINUSE) listener = listen_at(any_address(AF_INET).with_port(port));
  if (!listener && errno != EADDRINUSE) throw_errno("cannot listen on port " + std::to_string(port));
  return listener;
}

Fd accept_connection(const Fd& listener) {
  Fd connection(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (connection) tune(connection);
  return connection;
}

Fd start_connect(const Address& address) {
  Fd connection(socket(address.storage.ss_family, kStream, 0));
  if (!connection) return {};
  tune(connection);
  if (connect(connection.get(), address.raw(), address.size) != 0 && errno != EINPROGRESS) return {};
  return connection;
}

bool can_connect(const Address& address, Duration timeout) {
  const Fd connection = start_connect(address);
  pollfd polled{connection.get(), POLLOUT, 0};
  return connection && poll(&polled, 1, static_cast<int>(timeout.count())) > 0 &&
         (polled.revents & POLLERR) == 0;
}

void set_timeout(const Fd& socket, Duration timeout) {
  const auto milliseconds = static_cast<int>(std::min<Duration>(timeout, std::chrono::hours(1)).count());
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, std::max(1, milliseconds / 2000));
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, std::max(1, milliseconds / 10'000));
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, milliseconds);  // also while data is unacknowledged
}

std::pair<Fd, Fd> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, kStream, 0, ends.data()) != 0) throw_errno("cannot make a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd listen_locally(const std::string& name) {
  Fd listener = listen_at(abstract_address(name));
  if (!listener) throw_errno("cannot listen on the socket " + name);
  return listener;
}

Fd connect_locally(const std::string& name) {
  Fd connection(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const Address address = abstract_address(name);
  if (!connection || connect(connection.get(), address.raw(), address.size) != 0)
    throw_errno("cannot reach the socket " + name);
  return connection;
}

namespace {

std::optional<ucred> peer_of(const Fd& connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer)
                                                                                  : std::nullopt;
}

}  // namespace

bool is_same_user(const Fd& connection) {
  const auto peer = peer_of(connection);
  return peer && (peer->uid == geteuid() || peer->uid == 0);
}

pid_t peer_process(const Fd& connection) { return peer_of(connection).value_or(ucred{}).pid; }

Fd try_host_lock(const std::string& name) {
  // The lock is an abstract socket name, which has no file and is released when its holder exits.
  Fd lock(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!lock) throw_errno("cannot make a socket");
  const Address address = abstract_address(name);
  if (bind(lock.get(), address.raw(), address.size) != 0 && errno == EADDRINUSE) return {};
  return lock;
}

}  // namespace run
