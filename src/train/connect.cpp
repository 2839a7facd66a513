#include "train/connect.hpp"

#include <fmt/format.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "base/error.hpp"
#include "base/socket.hpp"
#include "train/gpu.hpp"

namespace run::train {
namespace {

using Store = c10::intrusive_ptr<c10d::Store>;

// Long enough for the main rank to write a large checkpoint while the others wait.
constexpr Duration kCollectiveTimeout = std::chrono::minutes(30);

// The address at which other ranks can reach this one: the one that faces the master. Gloo's own choice is
// whatever the host's name resolves to, which is loopback on many machines.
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
  // On the master's node its name may mean loopback. There, face a rank of another node.
  for (int rank = place.world_size - 1; own.is_loopback() && rank >= 0; --rank) {
    const std::string peer = store->get_to_str(fmt::format("run/address/{}", rank));
    if (peer != "-") return facing(peer).host();
  }
  return own.host();
}

c10::intrusive_ptr<c10d::Backend> make_gloo(const layout::Layout& place, const std::string& master,
                                            const Store& store, const Env& env) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(kCollectiveTimeout);
  if (const auto interfaces = lookup(env, "GLOO_SOCKET_IFNAME")) {
    for (const std::string& name : split(*interfaces, ','))
      options->devices.push_back(Gloo::createDeviceForInterface(name));
  } else {
    options->devices.push_back(Gloo::createDeviceForHostname(reachable_address(place, master, store)));
  }
  return c10::make_intrusive<Gloo>(store, place.rank, place.world_size, options);
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> connect(const layout::Layout& place, const Meeting& meeting,
                                          c10::Device device, const Env& env) {
  // torchrun's store still holds the keys of the ranks that it has restarted.
  const std::string prefix = "world/" + lookup(env, "TORCHELASTIC_RESTART_COUNT").value_or("0");
  const Store store = c10::make_intrusive<c10d::PrefixStore>(prefix, meeting.store);
  return device.is_cuda() ? gpu::make_nccl(store, place.rank, place.world_size, kCollectiveTimeout)
                          : make_gloo(place, meeting.master_addr, store, env);
}

}  // namespace run::train
