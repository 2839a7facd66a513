#include "worker/master_port.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/socket.hpp"
#include "layout/ports.hpp"

namespace run::worker {
namespace {

MasterPort try_port(int number) {
  Fd lock = try_host_lock(fmt::format("run-master-port-{}", number));
  if (lock && !try_listen(number)) lock.reset();
  return {number, std::move(lock)};
}

}  // namespace

MasterPort choose_master_port(const config::Config& config, const layout::Layout& task) {
  if (config.has("launch.master_port") || task.master_port_given) {
    MasterPort given = try_port(config.find<int>("launch.master_port").value_or(task.master_port));
    if (!given.lock) {
      warn("master port {} is taken on {}; unset launch.master_port and MASTER_PORT to get a free one",
           given.number, host_name());
    }
    return given;
  }
  for (int skip = 0; skip < layout::kMasterPorts; ++skip) {
    MasterPort port = try_port(layout::master_port(task.job.value_or(0), skip));
    if (port.lock) return port;
  }
  throw Error("no master port is free on " + host_name(), "set launch.master_port");
}

}  // namespace run::worker
