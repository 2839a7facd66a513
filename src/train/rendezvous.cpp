#include "train/rendezvous.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <thread>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/socket.hpp"

namespace run::train {
namespace {

using layout::Launcher;
using layout::Layout;

// MPICH's launcher does not put the job's name into the environment, so we ask for it over its PMI-1 socket.
std::string pmi_job_name(int fd) {
  const auto ask = [&](std::string_view request) {
    std::string answer;
    if (!write_all(fd, request)) throw_errno("cannot talk to the MPI launcher");
    for (char c = 0; read(fd, &c, 1) == 1 && c != '\n';) answer += c;
    return answer;
  };
  ask("cmd=init pmi_version=1 pmi_subversion=1\n");
  const std::string answer = ask("cmd=get_my_kvsname\n");
  ask("cmd=finalize\n");
  for (const std::string& field : split(answer, ' ')) {
    if (field.starts_with("kvsname=")) return field.substr(8);
  }
  throw Error("the MPI launcher did not name its job", "set MASTER_ADDR to rank 0's host");
}

// Returns a name that all ranks of this launch know, and that no other launch has.
std::string launch_name(const Layout& place, const Env& env) {
  if (place.launcher == Launcher::kSlurm) {
    return fmt::format("{}.{}.{}", place.job.value_or(0), place.step.value_or(0),
                       lookup(env, "SLURM_RESTART_COUNT").value_or("0"));
  }
  if (const auto name = lookup(env, "PMIX_NAMESPACE")) return *name;
  if (const auto fd = parse_count(lookup(env, "PMI_FD").value_or("")))
    return pmi_job_name(static_cast<int>(*fd));
  throw UsageError("this MPI launcher does not say where rank 0 is", "set MASTER_ADDR to its host");
}

// The store has no authentication, so it listens only on loopback if all ranks are on this machine.
Fd listen_for(const Layout& place, int port) {
  Fd listener =
      try_listen(port, place.on_one_node() ? std::optional(resolve("127.0.0.1").front()) : std::nullopt);
  if (listener) return listener;
  throw Error(fmt::format("master port {} is taken on {}", port, host_name()),
              "unset launch.master_port and MASTER_PORT, or choose another port");
}

// Serves the store on `listener` if there is one, and otherwise connects to it. With `awaited`, it returns
// when that many ranks have connected.
Rendezvous open_store(const std::string& host, int port, Fd listener, Duration timeout,
                      std::optional<size_t> awaited) {
  c10d::TCPStoreOptions options;
  options.port = static_cast<uint16_t>(port);
  options.isServer = static_cast<bool>(listener);
  options.numWorkers = awaited;
  options.waitWorkers = awaited.has_value();
  options.timeout = timeout;
  if (listener) options.masterListenFd = listener.release();
  return {c10::make_intrusive<c10d::TCPStore>(host, options), host};
}

std::string await_address_file(const fs::path& address_file, Duration timeout) {
  const auto start = Clock::now();
  while (true) {
    // The folder is listed first, since NFS remembers for a while that a name was missing.
    const Strings names = list_dir(address_file.parent_path());
    if (std::ranges::binary_search(names, address_file.filename().string())) return read_file(address_file);
    const auto waited = std::chrono::ceil<Duration>(Clock::now() - start);
    if (waited > timeout) {
      throw Error("rank 0 has not written " + address_file.string(),
                  "put run.root on a file system that every node has, or set MASTER_ADDR");
    }
    std::this_thread::sleep_for(std::clamp(waited / 4, Duration(5), Duration(1000)));
  }
}

Rendezvous rendezvous_by_file(const Layout& place, const config::Config& config, const std::string& host,
                              const Env& env) {
  const Duration timeout = config.duration("launch.timeout");
  const auto ranks = static_cast<size_t>(place.world_size);
  const fs::path address_file =
      fs::path(config.text("run.root")) / (".meeting-" + replace_all(launch_name(place, env), "/", "_"));
  if (place.rank != 0) {
    const Json address = parse_json(await_address_file(address_file, timeout));
    return open_store(address.at("host"), address.at("port"), {}, timeout, ranks);
  }
  Fd listener = listen_for(place, 0);
  const int port = address_of(listener).port();
  fs::create_directories(address_file.parent_path());
  replace_file(address_file, to_line({{"host", host}, {"port", port}}));
  const auto remove = [](const fs::path* path) { unlink(path->c_str()); };
  const std::unique_ptr<const fs::path, decltype(remove)> remover(&address_file, remove);
  return open_store(host, port, std::move(listener), timeout, ranks);
}

}  // namespace

Rendezvous rendezvous(const Layout& place, const config::Config& config, const Env& env) {
  const Duration timeout = config.duration("launch.timeout");
  if (lookup(env, "TORCHELASTIC_USE_AGENT_STORE") == "True")
    return open_store(place.master_addr, place.master_port, {}, timeout, {});

  const bool told = place.launcher == Launcher::kTorchElastic || place.launcher == Launcher::kManual;
  const bool port_given = place.master_port_given || config.has("launch.master_port");
  int port = place.master_port_given ? place.master_port
                                     : config.find<int>("launch.master_port").value_or(place.master_port);
  std::string host = place.master_addr;
  if (!told && !lookup(env, "MASTER_ADDR")) {
    const bool by_file = place.world_size > 1 && !(port_given && !host.empty());
    const std::string first = by_file ? host_name() : host;
    host = layout::without_brackets(
        replace_all(config.find<std::string>("launch.master_addr").value_or(first), "{first_host}", first));
    if (by_file) return rendezvous_by_file(place, config, place.on_one_node() ? "127.0.0.1" : host, env);
  }
  Fd listener = place.rank == 0 ? listen_for(place, place.world_size == 1 ? 0 : port) : Fd();
  if (listener) port = address_of(listener).port();
  return open_store(place.on_one_node() ? "127.0.0.1" : host, port, std::move(listener), timeout, {});
}

}  // namespace run::train
