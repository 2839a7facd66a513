#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.hpp"
#include "base/units.hpp"

namespace run {

// An IPv4 or IPv6 address with a port.
struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  const sockaddr* raw() const { return reinterpret_cast<const sockaddr*>(&storage); }
  sockaddr* raw() { return reinterpret_cast<sockaddr*>(&storage); }
  Address with_port(int port) const;
  int port() const;
  std::string host() const;  // numeric
  bool is_loopback() const;
};

// Returns the addresses of a host, best first, and throws if it has none.
std::vector<Address> resolve(const std::string& host);

// Returns the local address from which packets to `peer` would be sent. It sends nothing.
std::optional<Address> own_address_towards(const Address& peer);

struct Interface {
  std::string name;
  Address address;
};

// Lists this host's addresses, IPv4 first. Link-local ones and those of interfaces that are down are left
// out.
std::vector<Interface> interfaces();

Address address_of(const Fd& socket);

// Returns a listening socket, or an empty Fd if the port is taken. Without an address it listens on all
// addresses, in IPv4 and IPv6. The sockets in this file are non-blocking.
Fd try_listen(int port, const std::optional<Address>& only = std::nullopt);

// Returns an empty Fd, with errno set, if no connection is waiting or none can be accepted.
Fd accept_connection(const Fd& listener);

// Starts to connect. Returns an empty Fd, with errno set, if that fails at once. A later failure shows when
// the socket is read.
Fd start_connect(const Address& address);

// Whether something listens there, and answers in time.
bool can_connect(const Address& address, Duration timeout);

// Makes the kernel close the connection once the peer's machine has not answered for this long.
void set_timeout(const Fd& socket, Duration timeout);

std::pair<Fd, Fd> socket_pair();

// These use Unix sockets with abstract names, which have no file and so also work inside a container.
Fd listen_locally(const std::string& name);
Fd connect_locally(const std::string& name);  // this one blocks
bool is_same_user(const Fd& connection);
pid_t peer_process(const Fd& connection);  // 0 if it is not known

// Takes a lock that only one process on this host can hold. Returns an empty Fd if another holds it.
Fd try_host_lock(const std::string& name);

}  // namespace run
