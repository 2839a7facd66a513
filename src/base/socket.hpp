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

// The addresses of a host, best first. Throws if it has none.
std::vector<Address> resolve(const std::string& host);

// The address of ours from which packets to `peer` would leave. Sends nothing.
std::optional<Address> own_address_towards(const Address& peer);

struct Interface {
  std::string name;
  Address address;
};

// This host's addresses, IPv4 first, less those of interfaces that are down and link-local ones.
std::vector<Interface> interfaces();

Address address_of(const Fd& socket);

// A listening socket, or an empty Fd if the port is taken. Without an address it listens on all, in
// IPv4 and IPv6. Sockets here do not block.
Fd try_listen(int port, const std::optional<Address>& only = std::nullopt);

// An empty Fd, with errno set, if no connection is waiting or none can be taken.
Fd accept_connection(const Fd& listener);

// Starts to connect; a failure shows when the socket is read. An empty Fd, with errno set, if it fails at
// once.
Fd start_connect(const Address& address);

// Whether something listens there, and answers in time.
bool can_connect(const Address& address, Duration timeout);

// Has the kernel give a connection up once its peer's machine has not answered for so long.
void set_timeout(const Fd& socket, Duration timeout);

std::pair<Fd, Fd> socket_pair();

// Unix sockets with abstract names, which have no file and so reach into a container too.
Fd listen_locally(const std::string& name);
Fd connect_locally(const std::string& name);  // this one blocks
bool is_same_user(const Fd& connection);

// Holds a name that one process on this host can hold at a time; an empty Fd if another does.
Fd try_host_lock(const std::string& name);

}  // namespace run
