#include "train/connect.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "base/error.hpp"
#include "base/socket.hpp"
#include "train/gpu.hpp"

namespace run::train {
namespace {

using Store = c10::intrusive_ptr<c10d::Store>;

// Returns the address at which other ranks can reach this one, which is the one that leads to the master.
// Gloo would choose whatever the host's name resolves to, and that is loopback on many machines.
std::string reachable_address(const layout::Layout& place, const std::string& master, const Store& store) {
  if (place.on_one_node()) return "127.0.0.1";
  const auto facing = [](const std::string& host) {
    for (const Address& address : resolve(host)) {
      if (const auto own = own_address_towards(address)) return *own;
    }
    throw Error(host_name() + " has no route to " + host,
                "set launch.master_addr, or GLOO_SOCKET_IFNAME in [env]");
  };
  const Address own = facing(master);
  store->set(fmt::format("run/address/{}", place.rank), own.is_loopback() ? std::string("-") : own.host());
  // On the master's own node, its name may resolve to loopback. There we use the address that leads to a rank
  // on another node.
  for (int rank = place.world_size - 1; own.is_loopback() && rank >= 0; --rank) {
    const std::string peer = store->get_to_str(fmt::format("run/address/{}", rank));
    if (peer != "-") return facing(peer).host();
  }
  return own.host();
}

}  // namespace

Network::Network(Store store, const layout::Layout& place, const std::string& master_addr, bool nccl,
                 Duration timeout, const Env& env)
    : store_(std::move(store)), nccl_(nccl), timeout_(timeout) {
  if (nccl) return;
  if (const auto interfaces = lookup(env, "GLOO_SOCKET_IFNAME")) {
    interfaces_ = split(*interfaces, ',');
  } else {
    address_ = reachable_address(place, master_addr, store_);
  }
}

c10::intrusive_ptr<c10d::Backend> Network::connect(const std::string& name, int rank, int size) {
  const Store store = c10::make_intrusive<c10d::PrefixStore>(name, store_);
  if (nccl_) return made_.emplace_back(gpu::make_nccl(store, rank, size, name, timeout_));
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(timeout_);
  for (const std::string& interface : interfaces_)
    options->devices.push_back(Gloo::createDeviceForInterface(interface));
  if (interfaces_.empty()) options->devices.push_back(Gloo::createDeviceForHostname(address_));
  return made_.emplace_back(c10::make_intrusive<Gloo>(store, rank, size, options));
}

void Network::shut_down() {
  for (; !made_.empty(); made_.pop_back()) made_.back()->shutdown();
}

Group subgroup(const Group& parent, const std::vector<int>& members, const std::string& name) {
  const Group::Impl& whole = parent.impl();
  if (std::ssize(members) == whole.size && std::ranges::is_sorted(members)) return parent;
  const auto part = std::make_shared<Group::Impl>(
      Group::Impl{.rank = static_cast<int>(std::ranges::find(members, whole.rank) - members.begin()),
                  .size = static_cast<int>(members.size()),
                  .device = whole.device,
                  .network = whole.network,
                  .name = whole.name + "/" + name});
  if (part->size == 1) return Group(part);
  if (!part->network)
    throw Error("an adopted process group cannot be divided without a store", "give run::Adopted one");
  part->use(part->network->connect(part->name, part->rank, part->size));
  return Group(part);
}

}  // namespace run::train
