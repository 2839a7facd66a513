#include "worker/rendezvous.hpp"

#include <fmt/format.h>

#include "base/random.hpp"
#include "layout/ports.hpp"

namespace run::worker {
namespace {

using layout::Launcher;

std::string key_for(const Assignment& job) {
  if (job.task.world_size == 1) return random_hex(32);  // it talks only to itself
  // With the supervisor's secret, the tasks need not all read the key file in the user's home.
  const auto supervisor = lookup(job.env, "RUN_KEY") ? std::nullopt : job.supervisor();
  return supervisor ? supervisor->secret : protocol::load_key(job.env);
}

}  // namespace

protocol::Credentials credentials_for(const Assignment& job) {
  const layout::Layout& task = job.task;
  const std::string group =
      task.launcher == Launcher::kSlurm
          ? fmt::format("job {} step {}", task.job.value_or(0), task.step.value_or(0))
          : fmt::format("port {} run {}", task.master_port, job.config.text("run.name"));
  return {key_for(job), group + (job.supervised ? fmt::format(" attempt {}", *job.supervised) : "")};
}

std::vector<int> coordinator_ports(const layout::Layout& task) {
  if (task.launcher == Launcher::kSlurm)
    return layout::coordinator_ports(task.job.value_or(0), task.step.value_or(0));
  return layout::coordinator_ports(static_cast<uint32_t>(task.master_port), 0);
}

std::string digest(const config::Config& config) {
  Json shared;
  for (const auto& [key, setting] : config.settings()) {
    if (!key.starts_with("launch.")) shared[key] = setting.value;
  }
  return protocol::hmac("settings", to_line(shared));
}

}  // namespace run::worker
